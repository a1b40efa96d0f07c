/** @import { Activity, Host, Payload, Place } from "./types" */
import { useEffect, useMemo, useRef, useState } from "preact/hooks";
import { Actions } from "./actions.jsx";
import { Context } from "./context.js";
import { Explorer } from "./explorer.jsx";
import { Findings } from "./findings.jsx";
import { News } from "./news.jsx";
import { Cause, Notes, OwnFaults } from "./overview.jsx";
import { Speed } from "./profile.jsx";
import { FailureWorkarounds, Repro } from "./remedies.jsx";
import { Tuning } from "./tuning.jsx";
import { Icon } from "./ui/icon.jsx";
import { Prose } from "./ui/prose.jsx";

/** @param {{ given: Payload, activity: Activity, host: Host, element: HTMLElement }} props */
export function Inspector({ given, activity, host, element }) {
  const [place, setPlace] = useState(/** @type {Place} */ ({ section: null, failure: 0 }));
  const [chosen, setExpanded] = useState(/** @type {boolean | null} */ (null));
  const [message, announce] = useMessage();
  const [only, setOnly] = useState(host.only);
  const [asked, setAsked] = useState(false);
  const { payload, problem } = useWhole(given, host, place.section !== null || chosen === true || asked);
  const expanded = chosen ?? payload.opens;
  const services = useMemo(
    () => ({ host, payload, announce, element, problem, loadWhole: () => setAsked(true) }),
    [host, payload, announce, element, problem],
  );

  const index = place.failure < payload.record.failures.length ? place.failure : 0;
  const failure = payload.record.failures.at(index);
  const summary = payload.summaries.at(index);

  /** @param {Partial<Place>} next */
  const openWhole = (next) => {
    setOnly("");
    setExpanded(true);
    setPlace({ ...place, ...next });
  };

  return (
    <Context.Provider value={services}>
      <div class={`card ${only ? "idle" : payload.tone}`} onClickCapture={placeToast}>
        {only && <News search={only} notices={activity.new_notices} open={openWhole} />}
        {!only && !failure && (
          <button
            type="button"
            class="one-line"
            aria-expanded={expanded}
            onClick={() => setExpanded(!expanded)}
          >
            <Icon name={payload.tone} />
            <Prose text={payload.overview} />
            <Icon name="chevron" />
          </button>
        )}
        {!only && !failure && !expanded && <Findings />}
        {!only && (failure || expanded) && (
          <>
            <div class="overview">
              {summary && <Cause summary={summary} />}
              {payload.profile && (
                <Speed
                  profile={payload.profile}
                  go={(next) => setPlace({ section: null, failure: index, ...next })}
                />
              )}
              <Tuning />
              {!failure && <Findings />}
              <Notes current={index} select={(failure) => setPlace({ section: null, failure })} />
              <Actions index={index} activity={activity} />
              {failure && <FailureWorkarounds index={index} />}
              {failure && <Repro index={index} />}
              {failure && <Findings />}
              <OwnFaults />
            </div>
            <Explorer failure={failure} place={place} setPlace={setPlace} />
          </>
        )}
        <div role="status" class="toast">
          {message}
        </div>
      </div>
    </Context.Provider>
  );
}

/**
 * A card can be taller than the window, so messages appear at the height of what was last clicked.
 * @param {MouseEvent} event
 */
function placeToast(event) {
  const [card, clicked] = /** @type {HTMLElement[]} */ ([event.currentTarget, event.target]);
  const top = clicked.getBoundingClientRect().top - card.getBoundingClientRect().top;
  card.style.setProperty("--clicked", `${top}px`);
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
