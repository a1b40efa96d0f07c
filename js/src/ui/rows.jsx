// A list of any length, of which only the rows in view exist.
/** @import { ComponentChildren, RefObject } from "preact" */
import { useLayoutEffect, useRef, useState } from "preact/hooks";

const ROW_HEIGHT = 19; // --row in base.css
const CHARACTER_WIDTH = 7.3;
const VISIBLE_ROWS = 22; // the most that .code in code.css has room for
const SPARE_ROWS = 12;

/**
 * How many characters of code fit across the element that is given the returned ref.
 * @returns {[RefObject<HTMLDivElement | null>, number]}
 */
export function useColumns() {
  const ref = useRef(/** @type {HTMLDivElement | null} */ (null));
  const [columns, setColumns] = useState(0);
  useLayoutEffect(() => {
    const element = /** @type {HTMLDivElement} */ (ref.current);
    // A notebook hides cells that are out of view, which must not rewrap their text.
    const measure = () =>
      element.clientWidth && setColumns(Math.floor(element.clientWidth / CHARACTER_WIDTH));
    const observer = new ResizeObserver(measure);
    observer.observe(element);
    measure();
    return () => observer.disconnect();
  }, []);
  return [ref, columns];
}

/**
 * @param {object} props
 * @param {number} props.count
 * @param {(index: number) => ComponentChildren} props.row
 * @param {string} props.label
 * @param {number} [props.columns] Length of the longest row, so that the width holds while scrolling.
 * @param {number} [props.reveal] A row to scroll to, whenever this changes.
 * @param {(event: KeyboardEvent) => void} [props.onKeyDown]
 * @param {() => void} [props.onPointerLeave]
 */
export function Rows({ count, row, label, columns = 0, reveal, ...events }) {
  const viewport = useRef(/** @type {HTMLElement | null} */ (null));
  const [top, setTop] = useState(0);

  useLayoutEffect(() => {
    const element = viewport.current;
    if (!element || reveal === undefined) return;
    const offset = reveal * ROW_HEIGHT - element.scrollTop;
    if (offset < 0 || offset > element.clientHeight - 2 * ROW_HEIGHT) {
      element.scrollTop = (reveal - Math.floor(element.clientHeight / ROW_HEIGHT / 3)) * ROW_HEIGHT;
      setTop(Math.floor(element.scrollTop / ROW_HEIGHT));
    }
  }, [reveal]);

  const first = Math.max(Math.min(top, count - VISIBLE_ROWS) - SPARE_ROWS, 0);
  const length = Math.min(VISIBLE_ROWS + 2 * SPARE_ROWS, count - first);
  return (
    <section
      ref={viewport}
      class="code"
      tabIndex={0}
      aria-label={label}
      onScroll={(event) => setTop(Math.floor(event.currentTarget.scrollTop / ROW_HEIGHT))}
      {...events}
    >
      <div
        class="rows"
        style={{
          height: `${count * ROW_HEIGHT}px`,
          paddingTop: `${first * ROW_HEIGHT}px`,
          width: columns ? `${columns}ch` : "auto",
        }}
      >
        {Array.from({ length }, (_, index) => row(first + index))}
      </div>
    </section>
  );
}
