#!/bin/sh
# Rebuild the console's third-party files from the versions pinned here. Needs npm.
set -eu

PACKAGES="preact@11.3.0 @preact/signals@2.12.0 @preact/signals-core@1.15.0 htm@3.1.1
@dagrejs/dagre@3.1.5 @dagrejs/graphlib@4.1.0 lucide@1.91.0 @fontsource-variable/inter@5.3.2
markdown-it@15.2.2 entities@8.1.0 linkify-it@6.1.2 mdurl@2.1.0 punycode.js@2.3.1 uc.micro@3.0.0"
BUNDLER="esbuild@0.28.2"
ICONS="Activity Ban Bot Box ChartColumn Check ChevronDown ChevronLeft ChevronRight CircleDashed
CircleHelp Copy Download FlaskConical Hourglass Inbox KeyRound List ListTree LoaderCircle LogOut
Maximize MessageSquare Minus Moon Pause Pencil Play Plus Recycle RefreshCw RotateCcw Search
SendHorizontal ShieldCheck Sparkles Square Sun ThumbsDown ThumbsUp TriangleAlert Undo2 Unplug
Workflow Wrench X Zap"

vendor=$(cd "$(dirname "$0")/../kortecx_server/console/static/vendor" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
npm install --prefix . --no-save --ignore-scripts --no-audit --no-fund $PACKAGES $BUNDLER

# Each is bundled because a browser resolves a bare import only through an import map, and the
# console's Content-Security-Policy forbids the inline script that one needs.
bundle() {
    node_modules/.bin/esbuild --bundle --minify --format=esm --target=es2022 \
        --legal-comments=none --outfile="$vendor/$1"
}
bundle preact.js <<'JS'
export { h, render } from "preact";
export * from "preact/hooks";
export { signal } from "@preact/signals";
export { html } from "htm/preact";
JS
echo 'export { graphlib, layout } from "@dagrejs/dagre";' | bundle dagre.js
echo 'export { default as MarkdownIt } from "markdown-it";' | bundle markdown.js
echo "export { $(printf '%s, ' $ICONS)} from \"lucide\";" | bundle icons.js
cp node_modules/@fontsource-variable/inter/files/inter-latin-wght-normal.woff2 "$vendor/inter.woff2"

for package in $PACKAGES; do
    printf '==== %s ====\n\n' "$package"
    cat "node_modules/${package%@*}"/LICENSE*
    printf '\n'
done > "$vendor/LICENSES.txt"
