// Adds local times, live updates, keys and zooming by dragging. Every page works without this script.

/** The shortest time between two updates, in milliseconds. */
const SHORTEST_PAUSE = 2000;
/** A page that is slow to draw is fetched less often: the pause is this many times what the fetch took. */
const PAUSE_FACTOR = 20;
const FETCH_TIMEOUT = 30000;
/** For this long after the reader has done something, no update may move what is on the screen. */
const READING_TIME = 4000;
/** A drag must be this many pixels long to zoom. */
const SHORTEST_DRAG = 8;

/** @type {Intl.DateTimeFormatOptions} */
const MINUTE = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
/** @type {Intl.DateTimeFormatOptions} */
const DAY = { month: "short", day: "numeric" };
/** The formats that `data-local` can name. */
const FORMATS = new Map([
  ["moment", new Intl.DateTimeFormat(undefined, { ...DAY, ...MINUTE, second: "2-digit" })],
  ["second", new Intl.DateTimeFormat(undefined, { ...MINUTE, second: "2-digit" })],
  ["minute", new Intl.DateTimeFormat(undefined, MINUTE)],
  ["hour", new Intl.DateTimeFormat(undefined, { ...DAY, ...MINUTE })],
  ["day", new Intl.DateTimeFormat(undefined, DAY)],
]);

let lastActivity = Number.NEGATIVE_INFINITY;
let lastUpdate = new Date();

/** @param {ParentNode} root */
function showLocalTimes(root) {
  for (const element of root.querySelectorAll("[data-local]")) {
    const format = FORMATS.get(element.getAttribute("data-local") ?? "");
    const time = new Date(element.getAttribute("datetime") ?? "");
    if (format && !Number.isNaN(time.getTime())) element.textContent = format.format(time);
  }
}

/** @param {string} text */
function sayAboutConnection(text) {
  const status = document.getElementById("connection");
  if (status && status.textContent !== text) status.textContent = text;
}

/** @param {Node} node */
function keyOf(node) {
  return node instanceof Element ? `${node.nodeName}#${node.id}` : node.nodeName;
}

/**
 * Makes `shown` look like `wanted`. Nodes are kept wherever possible, and with them the focus and what is typed.
 * @param {Node} shown
 * @param {Node} wanted
 */
function morph(shown, wanted) {
  if (shown.isEqualNode(wanted)) return;
  if (!(shown instanceof Element && wanted instanceof Element)) {
    shown.nodeValue = wanted.nodeValue;
    return;
  }
  if (shown.hasAttribute("data-keep")) return;
  for (const name of shown.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) shown.setAttribute(name, value);

  const spare = Map.groupBy([...shown.childNodes], keyOf);
  const children = [...wanted.childNodes].map((child) => {
    const kept = spare.get(keyOf(child))?.shift();
    if (kept) morph(kept, child);
    return kept ?? child;
  });
  for (const unused of [...spare.values()].flat()) unused.remove();
  children.forEach((child, index) => {
    if (shown.childNodes[index] !== child) shown.insertBefore(child, shown.childNodes[index] ?? null);
  });
}

/** @param {Element} main */
function outline(main) {
  return [...main.querySelectorAll("[id], li")].map((element) => element.id).join(" ");
}

/**
 * Applies an update, and scrolls so that the first thing on the screen stays where it is.
 * @param {Element} main
 * @param {Element} wanted
 */
function applyInPlace(main, wanted) {
  const candidates = window.scrollY > 0 ? [...main.querySelectorAll("[id]")] : [];
  const anchor = candidates.find(
    (it) => it.getBoundingClientRect().top >= 0 && wanted.querySelector(`#${CSS.escape(it.id)}`),
  );
  const before = anchor?.getBoundingClientRect().top ?? 0;
  morph(main, wanted);
  if (anchor?.isConnected) window.scrollBy(0, anchor.getBoundingClientRect().top - before);
}

/** @param {Element} main */
async function update(main) {
  const options = { headers: { "muster-refresh": "true" }, signal: AbortSignal.timeout(FETCH_TIMEOUT) };
  const response = await fetch(location.href, options);
  if (response.status === 401) {
    location.reload();
    return;
  }
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const wanted = page.getElementById("main");
  if (!wanted) throw new Error("the answer is no page");
  // An outage must not take away what is being read.
  const isOutage = response.status >= 500 || response.status === 429;
  if (isOutage && !document.getElementById("error")) throw new Error("a service does not answer");

  const isSelecting = !(document.getSelection()?.isCollapsed ?? true);
  const isReading = performance.now() - lastActivity < READING_TIME;
  if (isSelecting || (isReading && outline(main) !== outline(wanted))) {
    sayAboutConnection(
      isSelecting ? "Updates wait while text is selected." : "There are changes. They show when you pause.",
    );
    return;
  }
  showLocalTimes(wanted);
  applyInPlace(main, wanted);
  document.title = page.title;
  lastUpdate = new Date();
  sayAboutConnection("");
}

/** @param {Element} main */
async function keepLive(main) {
  let pause = SHORTEST_PAUSE;
  while (main.hasAttribute("data-live")) {
    await new Promise((resolve) => setTimeout(resolve, pause));
    if (document.hidden) continue;
    const began = performance.now();
    try {
      await update(main);
      pause = Math.min(Math.max(SHORTEST_PAUSE, (performance.now() - began) * PAUSE_FACTOR), FETCH_TIMEOUT);
    } catch {
      main.classList.add("is-outdated");
      sayAboutConnection(
        `Muster cannot be reached. This page is from ${FORMATS.get("second")?.format(lastUpdate)}. Trying again…`,
      );
    }
  }
}

/**
 * `/` goes to the search box, and `j` and `k` go through a list. A link can name its own key.
 * @param {KeyboardEvent} event
 */
function handleKey(event) {
  const isTyping = event.target instanceof Element && event.target.matches("input, select, textarea");
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  const step = { j: 1, k: -1 }[event.key];
  const items = [...document.querySelectorAll("[data-item]")];
  const next = step && items[document.activeElement ? items.indexOf(document.activeElement) + step : 0];
  const target = next || document.querySelector(`[aria-keyshortcuts="${CSS.escape(event.key)}"]`);
  if (!(target instanceof HTMLElement)) return;
  event.preventDefault();
  if (next || target instanceof HTMLInputElement) target.focus();
  else target.click();
}

/**
 * Dragging across the timeline zooms in on that period.
 * @param {PointerEvent} press
 */
function beginZoom(press) {
  const track = press.target instanceof Element ? press.target.closest("[data-zoom-from] .track") : null;
  const chart = track?.closest("[data-zoom-from]");
  const backdrop = chart?.querySelector(".backdrop svg");
  if (!chart || !backdrop || press.pointerType === "touch" || press.button !== 0) return;
  const from = Date.parse(chart.getAttribute("data-zoom-from") ?? "");
  const length = Date.parse(chart.getAttribute("data-zoom-to") ?? "") - from;
  const box = backdrop.getBoundingClientRect();
  /** @param {PointerEvent} event */
  const shareAt = (event) => Math.min(Math.max((event.clientX - box.left) / box.width, 0), 1);
  /** @param {PointerEvent} event */
  const selected = (event) => ({
    start: Math.min(shareAt(press), shareAt(event)),
    width: Math.abs(shareAt(press) - shareAt(event)),
  });

  const selection = backdrop.appendChild(document.createElementNS("http://www.w3.org/2000/svg", "rect"));
  selection.setAttribute("class", "selection");
  selection.setAttribute("height", "100%");
  const drag = new AbortController();
  /** @param {PointerEvent} move */
  const draw = (move) => {
    selection.setAttribute("x", `${selected(move).start * 100}%`);
    selection.setAttribute("width", `${selected(move).width * 100}%`);
    backdrop.append(selection);
  };
  /** @param {PointerEvent} release */
  const finish = (release) => {
    drag.abort();
    selection.remove();
    const { start, width } = selected(release);
    if (width * box.width < SHORTEST_DRAG) return;
    const url = new URL(location.href);
    url.searchParams.set("since", new Date(from + start * length).toISOString());
    url.searchParams.set("until", new Date(from + (start + width) * length).toISOString());
    location.assign(url);
  };
  document.addEventListener("pointermove", draw, { signal: drag.signal });
  document.addEventListener("pointerup", finish, { signal: drag.signal });
}

for (const name of ["pointermove", "pointerdown", "keydown", "wheel"]) {
  document.addEventListener(name, () => {
    lastActivity = performance.now();
  });
}
document.addEventListener("keydown", handleKey);
document.addEventListener("pointerdown", beginZoom);
document.addEventListener("change", ({ target }) => {
  if (target instanceof HTMLSelectElement && target.form?.hasAttribute("data-submit-on-change"))
    target.form.requestSubmit();
});
// Empty fields are left out of the address, so that it stays short enough to paste.
document.addEventListener("formdata", (event) => {
  const fields = event instanceof FormDataEvent ? event.formData : new FormData();
  for (const [name, value] of [...fields]) if (value === "") fields.delete(name);
});
// After Back, a browser restores what was last chosen in a form, which is not what this address says.
window.addEventListener("pageshow", () => {
  for (const form of document.forms) if (form.hasAttribute("data-submit-on-change")) form.reset();
});

showLocalTimes(document);
const main = document.getElementById("main");
if (main) keepLive(main);
