"""Keeping a store's roles as they were, whichever role a migration is made by."""

SHARE_NEW_TABLES = """DO $$
DECLARE
    owner regrole := (SELECT relowner FROM pg_class WHERE oid = 'facts'::regclass);
    may_give boolean := pg_has_role(owner, 'MEMBER')
        AND has_schema_privilege(owner, current_schema(), 'CREATE');
    new_table regclass;
    new_routine regprocedure;
    granted record;
BEGIN
    FOR new_table IN SELECT oid FROM pg_class WHERE relkind = 'r' AND relacl IS NULL
        AND relnamespace = to_regnamespace(quote_ident(current_schema()))
        AND xmin = pg_current_xact_id()::xid
    LOOP
        IF may_give THEN
            EXECUTE format('ALTER TABLE %s OWNER TO %s', new_table, owner);
        END IF;
        FOR granted IN SELECT grantee, privilege_type FROM pg_class, aclexplode(relacl)
            WHERE oid IN ('facts'::regclass, 'contents'::regclass)
            GROUP BY grantee, privilege_type HAVING count(DISTINCT oid) = 2
        LOOP
            EXECUTE format('GRANT %s ON %s TO %s', granted.privilege_type, new_table,
                CASE granted.grantee WHEN 0 THEN 'PUBLIC' ELSE granted.grantee::regrole::text END);
        END LOOP;
    END LOOP;
    FOR new_routine IN SELECT oid FROM pg_proc WHERE may_give AND proowner <> owner
        AND pronamespace = to_regnamespace(quote_ident(current_schema()))
        AND xmin = pg_current_xact_id()::xid
    LOOP
        EXECUTE format('ALTER ROUTINE %s OWNER TO %s', new_routine, owner);
    END LOOP;
END $$"""
"""Gives what this transaction has created the owner of `facts`, and each new table the rights
that a role has on both `facts` and `contents`."""
