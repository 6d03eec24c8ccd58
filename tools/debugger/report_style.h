#pragma once

#include <string_view>

namespace tools::debugger {

inline constexpr std::string_view kReportStyle = R"(
:root { color-scheme: light dark; --page: #f6f7f9; --card: #fff; --ink: #1c2330; --soft: #5b6577;
  --line: #dde1e8; --code: #f3f5f8; --link: #1f5fbf; --denied: #c0312b; --audited: #a96500;
  --good: #20794a; --marked: #fff0c2; }
@media (prefers-color-scheme: dark) {
  :root { --page: #14171d; --card: #1c2028; --ink: #e3e7ee; --soft: #9aa4b5; --line: #323947;
    --code: #161a21; --link: #80b1ff; --denied: #ff7b72; --audited: #e8b04a; --good: #62c98e;
    --marked: #463a12; }
}
* { box-sizing: border-box; }
body { margin: 0 auto; padding: 2rem 1rem; max-width: 74rem; background: var(--page);
  color: var(--ink); font: 15px/1.5 system-ui, sans-serif; overflow-wrap: anywhere;
  font-variant-ligatures: none; }
h1 { margin: 0; font-size: 1.6rem; }
h2 { margin: 0; font-size: 1.25rem; }
h3 { margin: 1.8rem 0 0; font-size: 1.05rem; }
h4 { margin: 1rem 0 .3rem; font-size: .95rem; }
h5 { margin: 1.1rem 0 .3rem; font-size: .9rem; }
p { margin: .3rem 0; }
a { color: var(--link); }
code, .listing { font: 13px/1.45 ui-monospace, "DejaVu Sans Mono", monospace; }
section { margin-top: 1.4rem; padding: 1.1rem 1.3rem; background: var(--card);
  border: 1px solid var(--line); border-radius: 8px; }
table { border-collapse: collapse; }
.soft, h3 span, h4 span { color: var(--soft); font-weight: normal; }
.denied { color: var(--denied); }
.audited, .note { color: var(--audited); }
.good { color: var(--good); }
.note { padding-left: .7rem; border-left: 3px solid; }
.heat { display: flex; flex-wrap: wrap; gap: .8rem 2rem; }
.heat figure { margin: .4rem 0 0; }
.heat td { min-width: 2.1rem; height: 2.1rem; border: 1px solid var(--card); font-size: .7rem;
  text-align: center; background: color-mix(in srgb, #f08a4b var(--heat), var(--code)); }
.runs { overflow-x: auto; }
.runs table { width: 100%; overflow-wrap: normal; }
.runs th { color: var(--soft); font-weight: normal; }
.runs th, .runs td { padding: .3rem 1.2rem .3rem 0; text-align: left; }
.runs td { border-top: 1px solid var(--line); }
.runs .number { text-align: right; font-variant-numeric: tabular-nums; }
.timeline { display: grid; grid-template-columns: fit-content(30%) 1fr; gap: .25rem 1rem;
  align-items: center; margin: 1rem .4rem 0 0; font-size: .85rem; }
.lane { position: relative; height: 1.3rem; background: var(--code); border-radius: 3px; }
.lane > * { position: absolute; top: 0; height: 100%; }
.mark { width: 6px; margin-left: -3px; border-radius: 2px; background: currentColor; }
.input { width: 2px; background: var(--soft); }
.armed { right: 0; border-radius: 3px; background: var(--good); opacity: .35; }
.axis { display: flex; justify-content: space-between; color: var(--soft); }
details { border-top: 1px solid var(--line); }
details:has(:target) > summary { background: var(--marked); }
summary { display: grid; grid-template-columns: 1rem 3.5rem 4.5rem 1fr auto; gap: 0 .5rem;
  align-items: baseline; padding: .4rem 0; cursor: pointer; }
summary::before { content: "\25b8"; color: var(--soft); }
[open] > summary::before { content: "\25be"; }
summary .detail { grid-column: 4 / -1; color: var(--soft); }
.explanation { padding: 0 0 1rem 1.5rem; scroll-margin-top: 6rem; }
.listing { margin: .4rem 0; padding: .45rem 0; overflow-x: auto; background: var(--code);
  border-radius: 5px; }
.listing table { min-width: 100%; }
.listing td { padding: 0 .8rem; white-space: pre; width: 0; }
.listing td:last-child { width: auto; }
.listing td:empty { padding: 0; }
.marked { background: var(--marked); font-weight: bold; }
@media (max-width: 40rem) {
  section { padding: .8rem; }
  summary { grid-template-columns: 1rem auto 1fr; }
  summary > :nth-child(n + 3), summary .detail { grid-column: 2 / -1; }
  .explanation { padding-left: 0; }
}
)";

}  // namespace tools::debugger
