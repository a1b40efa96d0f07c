// What one search has added to a report that is on screen already.
/** @import { Place } from "./types" */
import { useServices } from "./context.js";
import { FindingWorkarounds } from "./findings.jsx";
import { Hints, OwnFaults } from "./overview.jsx";
import { Speed } from "./profile.jsx";
import { FailureWorkarounds, Repro } from "./remedies.jsx";
import { Tuning } from "./tuning.jsx";
import { Note, Prose } from "./ui/prose.jsx";

/** @param {{ search: string, notices: string[], open(place: Partial<Place>): void }} props */
export function News({ search, notices, open }) {
  return (
    <div class="overview">
      <Result search={search} open={open} />
      {notices.map((notice) => (
        <Note key={notice} text={notice} />
      ))}
      <OwnFaults />
      <p>
        <button type="button" class="link" onClick={() => open({})}>
          Show the whole report
        </button>
      </p>
    </div>
  );
}

/** @param {{ search: string, open(place: Partial<Place>): void }} props */
function Result({ search, open }) {
  const { payload } = useServices();
  const { failures } = payload.record;
  if (search === "tune") return <Tuning />;
  if (search === "profile")
    return (
      <>
        {payload.profile && <Speed profile={payload.profile} go={open} />}
        <Hints hints={payload.slowdown_hints} />
      </>
    );
  if (failures.length > 0)
    return (
      <>
        <For text={payload.summaries[0].headline} />
        {search === "minimize" ? <Repro index={0} /> : <FailureWorkarounds index={0} />}
      </>
    );
  return payload.findings.map(
    ({ searched, headline, where }, index) =>
      searched && [
        <For key="for" text={where ? `${headline} (${where})` : headline} />,
        <FindingWorkarounds key="found" index={index} />,
      ],
  );
}

/** @param {{ text: string }} props */
function For({ text }) {
  return (
    <p>
      <strong>For</strong> <Prose text={text} />
    </p>
  );
}
