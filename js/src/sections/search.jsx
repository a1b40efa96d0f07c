/** @import { SectionProps } from "../types" */
import { useMemo } from "preact/hooks";
import { count } from "../format.js";
import { search } from "../model/search.js";
import { Pane } from "../ui/pane.jsx";

const MAX_HITS = 200;

/** @param {SectionProps & { query: string }} props */
export function Search({ record, failure, query, go }) {
  const found = useMemo(() => search(record, failure, query, MAX_HITS + 1), [record, failure, query]);
  const hits = found.slice(0, MAX_HITS);
  const title =
    found.length > MAX_HITS ? `The first ${MAX_HITS} matching lines` : count(hits.length, "matching line");
  const text = () =>
    hits.map(({ label, before, match, after }) => `${label}: ${before}${match}${after}\n`).join("");
  return (
    <Pane title={<span role="status">{title}</span>} name="matches.txt" text={text}>
      <div class="scroll">
        {hits.map(({ label, before, match, after, place }, index) => (
          <button key={index} type="button" class="hit" onClick={() => go(place)}>
            <span class="muted">{label}</span>
            <span class="line">
              {before}
              <mark>{match}</mark>
              {after}
            </span>
          </button>
        ))}
      </div>
    </Pane>
  );
}
