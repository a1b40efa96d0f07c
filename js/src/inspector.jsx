/** @import { Activity, Host, Payload, Place } from "./types" */
import { useEffect, useMemo, useRef, useState } from "preact/hooks";
import { Actions } from "./actions.jsx";
import { Context } from "./context.js";
import { Explorer } from "./explorer.jsx";
import { insertCell } from "./jupyter.js";
import { Cause, Notes } from "./overview.jsx";
import { Remedies } from "./remedies.jsx";
import { copy } from "./transfer.js";
import { Icon } from "./ui/icon.jsx";

/** @param {{ given: Payload, activity: Activity, host: Host, element: HTMLElement }} props */
export function Inspector({ given, activity, host, element }) {
  const [place, setPlace] = useState(/** @type {Place} */ ({ section: null, failure: 0 }));
  const [expanded, setExpanded] = useState(false);
  const [message, announce] = useMessage();
  const { payload, problem } = useWhole(given, host, place.section !== null || expanded);

  const services = useMemo(() => {
    /** @param {string} code */
    const newCell = async (code) => {
      if (await insertCell(element, code)) announce("Added a cell below. It has not been run.");
      else if (await copy(code))
        announce("Cannot add a cell here, so the code was copied. Paste it into one.");
      else announce("Cannot add a cell here, and the browser refused to copy.");
    };
    return { host, payload, announce, newCell };
  }, [host, payload, announce, element]);

  const index = place.failure < payload.record.failures.length ? place.failure : 0;
  const failure = payload.record.failures.at(index);
  const summary = payload.summaries.at(index);
  const stopped = payload.tone === "failed" && failure !== undefined;

  return (
    <Context.Provider value={services}>
      <div class={`card ${payload.tone}`}>
        {!stopped && (
          <button
            type="button"
            class="one-line"
            aria-expanded={expanded}
            onClick={() => setExpanded(!expanded)}
          >
            <Icon name={payload.tone} />
            <span>{payload.overview}</span>
            <Icon name="chevron" />
          </button>
        )}
        {(stopped || expanded) && (
          <>
            <div class="overview">
              {summary && <Cause summary={summary} />}
              <Notes current={index} select={(failure) => setPlace({ section: null, failure })} />
              <Actions index={index} activity={activity} element={element} />
              {failure && <Remedies failure={failure} />}
            </div>
            <Explorer failure={failure} place={place} setPlace={setPlace} problem={problem} />
          </>
        )}
        <div role="status" class="toast">
          {message}
        </div>
      </div>
    </Context.Provider>
  );
}

/** @returns {[string, (message: string) => void]} */
function useMessage() {
  const [message, setMessage] = useState("");
  useEffect(() => {
    const timer = setTimeout(() => setMessage(""), 2500 + 60 * message.length);
    return () => clearTimeout(timer);
  }, [message]);
  return [message, setMessage];
}

/**
 * The payload to show: the given one, until the uncut one is wanted and has come from the kernel.
 * @param {Payload} given
 * @param {Host} host
 * @param {boolean} wanted
 */
function useWhole(given, host, wanted) {
  const [answer, setAnswer] = useState({ given, payload: given, problem: "" });
  const asked = useRef(/** @type {Payload | null} */ (null));
  useEffect(() => {
    if (!wanted || given.complete || asked.current === given) return;
    asked.current = given;
    host.whole().then(
      (payload) => setAnswer({ given, payload, problem: "" }),
      (error) => setAnswer({ given, payload: given, problem: error.message }),
    );
  }, [given, host, wanted]);
  return answer.given === given ? answer : { payload: given, problem: "" };
}
