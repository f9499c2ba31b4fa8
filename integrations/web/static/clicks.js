// A click must apply once, and to what the person saw, although the page changes under the pointer.
//
// A button that acts without a dialog says what it does in `data-acts`. It takes no click for a moment after
// it has appeared, moved, changed its meaning or been pressed.

const PAUSE_MS = 500;
const timers = new WeakMap();

/** Draw the page, and pause the buttons that this changes. */
export function pausingChanged(draw) {
  const before = places();
  draw();
  for (const [button, place] of places()) if (before.get(button) !== place) pause(button);
}

export function guardClicks() {
  addEventListener("click", onClick, { capture: true });
  addEventListener("keydown", onKey, { capture: true });
}

function onClick(event) {
  const button = event.target.closest("button");
  if (!button) return;
  // The second half of a double click may land on another button, such as one in a dialog.
  if (event.detail > 1 || timers.has(button)) {
    event.preventDefault();
    event.stopPropagation();
  } else if (button.dataset.acts) pause(button);
}

/** A key that is held down would press whichever button gets the focus next. */
function onKey(event) {
  if (event.repeat && event.key === "Enter" && event.target.matches("button, input")) event.preventDefault();
}

function places() {
  const placeOf = (button) => {
    const { x, y } = button.getBoundingClientRect();
    return `${button.dataset.acts} ${Math.round(x)} ${Math.round(y)}`;
  };
  return new Map([...document.querySelectorAll("[data-acts]")].map((button) => [button, placeOf(button)]));
}

function pause(button) {
  clearTimeout(timers.get(button));
  button.ariaDisabled = "true";
  const resume = () => {
    button.ariaDisabled = null;
    timers.delete(button);
  };
  timers.set(button, setTimeout(resume, PAUSE_MS));
}
