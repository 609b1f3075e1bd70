// Keeps the parts of a page that are marked data-live up to date. Every page also works without it.
const INTERVAL_MS = 2000;
const toggle = document.getElementById("live");
const state = document.getElementById("live-state");
const identity = (element) => element.dataset.key ?? element.getAttribute("href");
let pressed = false; // A click is lost if its button is replaced halfway.

function replace(old, fresh) {
  const selection = getSelection();
  if (pressed || old.isEqualNode(fresh) || (!selection.isCollapsed && selection.containsNode(old, true))) return;
  const focused = old.contains(document.activeElement) && identity(document.activeElement);
  old.replaceWith(fresh);
  if (focused) {
    [...fresh.querySelectorAll("a, button")].find((each) => identity(each) === focused)?.focus({ preventScroll: true });
  }
}

function say(text) {
  if (state.textContent !== text) state.textContent = text;
  state.classList.toggle("bad", text !== "Live");
}

async function refresh() {
  if (toggle.checked && !document.hidden) {
    try {
      const options = { headers: { "X-Refresh": "1" }, redirect: "error", signal: AbortSignal.timeout(20000) };
      const reply = await fetch(location.href, options);
      if (!reply.ok) throw new Error(reply.statusText);
      const page = new DOMParser().parseFromString(await reply.text(), "text/html");
      for (const old of document.querySelectorAll("[data-live]")) replace(old, page.getElementById(old.id));
      say("Live");
    } catch {
      say("Out of date");
    }
  }
  setTimeout(refresh, INTERVAL_MS);
}

if (document.querySelector("[data-live]")) {
  toggle.parentElement.hidden = false;
  addEventListener("pointerdown", () => (pressed = true));
  for (const end of ["pointerup", "pointercancel"]) addEventListener(end, () => (pressed = false));
  setTimeout(refresh, INTERVAL_MS / 2);
}
