// Keeps each element that has an id and `data-live` as the server would now draw it.
// The socket says only that something moved. `data-live="poll"` is for what the feed does not carry.
(() => {
  const mark = document.querySelector("[data-socket]");
  if (!mark) return;
  const FORBIDDEN = 4403;
  const regions = () => [...document.querySelectorAll("[id][data-live]:not([data-live] *)")];
  let socket, reconnection, failures = 0, isBarred = false;
  let isStale = false, isFetching = false, notBefore = 0, stillUntil = 0, timer, lastLook;

  function show(state) {
    mark.hidden = !state;
    mark.dataset.state = mark.textContent = state;
  }

  // A hidden tab holds no socket and fetches nothing.
  function settle() {
    const isWanted = !document.hidden && !isBarred && regions().length > 0;
    if (isWanted && !socket && !reconnection) connect();
    if (!isWanted && socket) {
      socket.onclose = socket.onmessage = null;
      // Closing during the handshake would be logged as an error.
      if (socket.readyState) socket.close();
      else socket.onopen = ({ target }) => target.close();
      socket = null;
    }
    if (!isWanted) {
      show("");
      clearTimeout(reconnection);
      reconnection = null;
    } else if (document.querySelector("[data-live='poll']")) refreshSoon();
  }

  function connect() {
    socket = new WebSocket(location.origin.replace(/^http/, "ws") + mark.dataset.socket);
    socket.onmessage = () => {
      refreshSoon();
      // Roll-ups and webhooks follow the same feed, a moment behind the signal.
      clearTimeout(lastLook);
      lastLook = setTimeout(refreshSoon, 3000);
    };
    socket.onopen = () => {
      failures = 0;
      show("Live");
      // For whatever happened since the page was drawn.
      socket.onmessage();
    };
    socket.onclose = ({ code }) => {
      socket = null;
      isBarred = code === FORBIDDEN;
      show(isBarred ? "" : "Offline");
      // A refused handshake looks like a lost line. A fetch tells them apart, and keeps the page fresh meanwhile.
      refreshSoon();
      const pause = Math.min(30_000, 1000 * 2 ** failures++) * (0.5 + Math.random() / 2);
      reconnection = setTimeout(() => {
        reconnection = null;
        settle();
      }, pause);
    };
  }

  function refreshSoon() {
    isStale = true;
    if (!timer && !isFetching) timer = setTimeout(refresh, notBefore - performance.now());
  }

  async function refresh() {
    timer = null;
    if (document.hidden || isBarred || !regions().length) return;
    const started = performance.now();
    let pause = 1000;
    [isStale, isFetching] = [false, true];
    try {
      if (!regions().some(isInUse)) await fetchAndPatch();
      else isStale = true;
    } catch {
      [isStale, pause] = [true, 5000];
    }
    isFetching = false;
    // However busy the tenant, a tab keeps the server at work for at most a tenth of the time.
    notBefore = performance.now() + Math.min(30_000, Math.max(pause, 9 * (performance.now() - started)));
    if (socket?.readyState === WebSocket.OPEN) show(regions().some(isInUse) ? "Paused" : "Live");
    settle();
    if (isStale) refreshSoon();
  }

  async function fetchAndPatch() {
    const reply = await fetch(location.href, { headers: { "X-Live": "1" }, redirect: "manual" });
    if (reply.status >= 500) throw new Error(reply.statusText);
    isBarred = !reply.ok;
    if (isBarred) return;
    const page = new DOMParser().parseFromString(await reply.text(), "text/html");
    if (regions().some(isInUse) || performance.now() < stillUntil) return void (isStale = true);
    const focused = document.activeElement, purpose = purposeOf(focused);
    for (const region of regions()) {
      const fresh = page.getElementById(region.id);
      if (!fresh || region.isEqualNode(fresh)) continue;
      patch(region, fresh);
      htmx.process(region);
      htmx.trigger(region, "htmx:load");
    }
    if (focused.isConnected && purposeOf(focused) === purpose) return;
    // Rows have moved under the focus, which must never come to rest on another row's button.
    focused.blur();
    const same = [...document.getElementsByTagName(focused.tagName)].find((each) => purposeOf(each) === purpose);
    same?.focus({ preventScroll: true });
  }

  function purposeOf(element) {
    const target = element.getAttribute("href") ?? element.form?.getAttribute("action");
    return [element.closest("[id]")?.id, target, element.name, element.getAttribute("value")].join(" ");
  }

  // A tooltip, text that is selected, or a form that someone has begun to fill holds the page still.
  function isInUse(region) {
    if (region.querySelector("[data-in-use]")) return true;
    const selection = getSelection();
    if (!selection.isCollapsed && selection.getRangeAt(0).intersectsNode(region)) return true;
    return [...region.querySelectorAll("input, textarea")].some(
      (field) => field.value !== field.defaultValue && !/checkbox|radio/.test(field.type) || field.checked !== field.defaultChecked,
    );
  }

  // Changes only what differs, so that the rest keeps its focus, its scrolling and its open details.
  function patch(node, fresh) {
    if (node.nodeType !== Node.ELEMENT_NODE) {
      if (node.data !== fresh.data) node.data = fresh.data;
      return;
    }
    if (node.isEqualNode(fresh)) return;
    for (const name of new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()])) {
      if (name === "open" || node.getAttribute(name) === fresh.getAttribute(name)) continue;
      if (fresh.hasAttribute(name)) node.setAttribute(name, fresh.getAttribute(name));
      else node.removeAttribute(name);
    }
    const unmatched = Map.groupBy([...node.childNodes].reverse(), keyOf);
    const pairs = [...fresh.childNodes].map((child) => [unmatched.get(keyOf(child))?.pop(), child]);
    for (const child of [...unmatched.values()].flat()) child.remove();
    let place = node.firstChild;
    for (const [kept, child] of pairs) {
      if (kept) patch(kept, child);
      // Moving an element would take its focus, so text makes way for it.
      while (kept instanceof Element && place !== kept && !(place instanceof Element)) {
        const text = place;
        place = text.nextSibling;
        text.remove();
      }
      if (kept && kept === place) place = place.nextSibling;
      else node.insertBefore(kept ?? child, place);
    }
  }

  function keyOf(node) {
    return `${node.nodeName}#${node.getAttribute?.("id") ?? ""}`;
  }

  // Rows must not slide away from a pointer that is on its way to one.
  document.addEventListener("pointermove", ({ target }) => {
    if (target.closest?.("[data-live] :is(tr, a, button)")) stillUntil = performance.now() + 700;
  });
  document.addEventListener("visibilitychange", settle);
  document.addEventListener("htmx:afterSettle", settle);
  settle();
})();
