// Keeping the person's place: through Back and Forward, and while what is above it loads.

const HOLD_MS = 5000;
const places = new Map();
let entry;
let held = null;

const main = () => document.querySelector("main");

/** Run `scroll` after each drawing, until the person moves by themselves. */
export function holdPlace(scroll) {
  held = { scroll, until: Date.now() + HOLD_MS };
}

export function keepPlace() {
  if (held && Date.now() < held.until) held.scroll();
}

/** At each change of address, while the last view still shows. */
export function changePlace() {
  if (entry && main()) places.set(entry, [main().scrollTop, document.activeElement.getAttribute("href")]);
  entry = history.state ?? `${Date.now()} ${Math.random()}`;
  history.replaceState(entry, "");
  held = null;
  if (!places.has(entry)) return;
  const [top, link] = places.get(entry);
  holdPlace(() => {
    main().scrollTop = top;
    if (link)
      main()
        .querySelector(`a[href="${CSS.escape(link)}"]`)
        ?.focus({ preventScroll: true });
  });
}

for (const type of ["wheel", "touchstart", "pointerdown", "keydown"])
  addEventListener(type, () => (held = null), { capture: true, passive: true });
