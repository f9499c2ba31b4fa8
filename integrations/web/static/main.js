import { guardClicks, pausingChanged } from "./clicks.js";
import { toast } from "./dialogs.js";
import { render } from "./dom.js";
import { findNear } from "./lazy.js";
import { onReviewKey } from "./review/keys.js";
import { changePlace, keepPlace } from "./scrolling.js";
import { onShortcut } from "./shortcuts.js";
import { connect, on, signIn } from "./socket.js";
import { redraw, start } from "./store.js";
import { watchShown } from "./terminal/screens.js";
import { shell } from "./views/shell.js";

async function arrive() {
  const link = location.hash.match(/^#link=(.+)/)?.[1];
  if (link) {
    history.replaceState(null, "", "#/work");
    await signIn(link).catch((error) => toast(`Cannot sign in: ${error.message}`, true));
  }
  changePlace();
  connect();
  redraw();
}

/** When what had the focus is moved or removed, the keyboard must not start again from the top of the page. */
function keepFocus(before) {
  if (before === document.body || document.activeElement !== document.body) return;
  (before.isConnected ? before : document.querySelector("main")).focus({ preventScroll: true });
}

document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "";
guardClicks();
addEventListener("hashchange", arrive);
addEventListener("keydown", onShortcut);
addEventListener("keydown", onReviewKey);
on("problem", ({ error }) => toast(error, true));
start(() => {
  const focused = document.activeElement;
  pausingChanged(() => render(document.getElementById("app"), shell()));
  keepFocus(focused);
  keepPlace();
  findNear();
  watchShown();
});
arrive();
