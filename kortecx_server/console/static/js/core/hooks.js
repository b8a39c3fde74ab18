import { useEffect, useLayoutEffect, useMemo, useRef, useState } from "../../vendor/preact.js";
import { onChange } from "./gateway.js";
import { amend, route } from "./route.js";

const REST_MS = 150;

/**
 * The answer of `load()`, asked again when `deps` change, when an event passes `on`, after a
 * reconnection and every `everyMs`. With `keep`, the old answer stays until the new one is here.
 */
export function useQuery(load, deps, { on, everyMs, keep = false } = {}) {
  const key = JSON.stringify(deps);
  const [answer, setAnswer] = useState({});
  const latest = useRef();
  latest.current = { load, key, on };
  const loader = useMemo(
    () =>
      oneAtATime(async () => {
        const { load, key } = latest.current;
        try {
          setAnswer({ key, data: await load() });
        } catch (error) {
          const passing = error.code === "unreachable";
          setAnswer((old) => (passing && old.key === key && old.data ? old : { key, error }));
        }
      }),
    [],
  );
  useLayoutEffect(loader.now, [key]);
  useLayoutEffect(() => {
    const stopListening = onChange((event) => {
      if (!event || latest.current.on?.(event)) loader.soon();
    });
    return () => {
      stopListening();
      loader.stop();
    };
  }, []);
  useInterval(loader.soon, typeof everyMs === "function" ? everyMs(answer.data) : everyMs);
  const stale = answer.key !== key;
  if (stale) return { data: keep ? answer.data : undefined, stale, refresh: loader.now };
  return { data: answer.data, error: answer.error, stale, refresh: loader.now };
}

/** `soon` rests for twice as long as the last run took, so a busy run cannot swamp the gateway. */
export function oneAtATime(work) {
  let running, wanted, stopped, timer;
  let restedAt = 0;
  async function now() {
    clearTimeout(timer);
    timer = null;
    if (running) return void (wanted = now);
    if (stopped) return;
    [running, wanted] = [true, null];
    const began = performance.now();
    await work();
    restedAt = performance.now() + Math.max(REST_MS, 2 * (performance.now() - began));
    running = false;
    wanted?.();
  }
  function soon() {
    if (running) wanted ??= soon;
    else timer ??= setTimeout(now, restedAt - performance.now());
  }
  return { now: () => void now(), soon, stop: () => (stopped = true) };
}

/**
 * A list that the gateway pages by `beforeSeq`. `rows` is the key of the list in each answer. The
 * cursors that led to this page are in the address, as `pages`, so that Back returns to it.
 */
export function usePages(load, deps, { rows, cursor = "seq", ...options }) {
  const trail = route.value.query.pages?.match(/\d{1,15}/g) ?? [];
  const query = useQuery(() => load(trail.at(-1)), [deps, trail], options);
  const turnTo = (trail) => amend({ pages: trail.join("-") });
  return {
    ...query,
    newer: trail.length ? () => turnTo(trail.slice(0, -1)) : null,
    older: query.data?.hasMore ? () => turnTo([...trail, query.data[rows].at(-1)[cursor]]) : null,
  };
}

/** Something that a person sets off: `run(...)`, whether it is `busy`, and its `error`. */
export function useAction(act) {
  const [state, setState] = useState({ busy: false, error: null });
  // A disabled button is not enough: Enter still submits its form, and can beat the next render.
  const running = useRef(false);
  async function run(...args) {
    if (running.current) return;
    running.current = true;
    setState({ busy: true, error: null });
    try {
      await act(...args);
      setState({ busy: false, error: null });
    } catch (error) {
      setState({ busy: false, error });
    }
    running.current = false;
  }
  return { ...state, run };
}

export function useInterval(tick, ms) {
  const latest = useRef();
  latest.current = tick;
  useEffect(() => {
    if (!ms) return;
    const timer = setInterval(() => document.hidden || latest.current(), ms);
    return () => clearInterval(timer);
  }, [ms]);
}

export function useSize(ref) {
  const [size, setSize] = useState({ width: 0, height: 0 });
  useLayoutEffect(() => {
    const element = ref.current;
    const measure = () => setSize({ width: element.offsetWidth, height: element.offsetHeight });
    const observer = new ResizeObserver(measure);
    observer.observe(element);
    measure();
    return () => observer.disconnect();
  }, []);
  return size;
}

export const ofKind =
  (...kinds) =>
  (event) =>
    kinds.includes(event.kind);
