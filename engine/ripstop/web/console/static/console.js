// Every decision works without the scripts. This one logs in from a link, and keeps pages up to date.
"use strict";

const QUICKEST = 1500, SLOWEST = 10000; // milliseconds between looks at a live page

// The tab's storage, which the other scripts use. If it is off or full, each control still shows what it will send.
const stored = {
  use(action, otherwise = null) {
    try {
      return action(sessionStorage);
    } catch {
      return otherwise;
    }
  },
  get: (key) => stored.use((storage) => JSON.parse(storage.getItem(key))),
  set: (key, value) => stored.use((storage) => storage.setItem(key, JSON.stringify(value))),
  remove: (key) => stored.use((storage) => storage.removeItem(key)),
  keys: (prefix) => stored.use(Object.keys, []).filter((key) => key.startsWith(prefix)).sort(),
  entries: (prefix) => stored.keys(prefix).map((key) => [key, stored.get(key)]).filter(([, value]) => value !== null),
  clear: (prefix) => stored.keys(prefix).forEach(stored.remove),
};

// The token of /login#TOKEN is in the fragment, which reaches no server's log.
function logInFromLink() {
  const form = document.getElementById("login");
  if (!form || !location.pathname.endsWith("/login") || ["", "#main"].includes(location.hash)) return;
  form.elements.token.value = location.hash.slice(1);
  history.replaceState(null, "", location.pathname);
  form.submit();
}

function showLocalTimes(root) {
  for (const time of root.querySelectorAll("time")) {
    const moment = new Date(time.dateTime);
    const year = moment.getFullYear() === new Date().getFullYear() ? undefined : "numeric";
    time.title = moment.toISOString();
    time.textContent = moment.toLocaleString([], { year, month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" });
  }
}

// Parts marked data-live are replaced when they change. What is being decided is never one of them, so nothing moves
// under a finger: a part marked data-watch only shows that there is news.
const served = new Map([...document.querySelectorAll("[data-live]")].map((part) => [part.id, part.innerHTML]));

function takeNews(page) {
  let changed = false;
  for (const part of document.querySelectorAll("[data-live]")) {
    const fresh = page.getElementById(part.id);
    if (!fresh || fresh.innerHTML === served.get(part.id)) continue;
    const focused = part.contains(document.activeElement) && document.activeElement.getAttribute("href");
    served.set(part.id, fresh.innerHTML);
    showLocalTimes(fresh);
    part.replaceChildren(...fresh.childNodes);
    if (focused) part.querySelector(`[href="${CSS.escape(focused)}"]`)?.focus({ preventScroll: true });
    changed = true;
  }
  for (const part of document.querySelectorAll("[data-watch]")) {
    part.hidden = page.getElementById(part.id)?.dataset.watch === part.dataset.watch;
  }
  return changed;
}

async function follow(address) {
  for (let pause = QUICKEST; ; pause = Math.min(pause * 1.3, SLOWEST)) {
    await new Promise((resume) => setTimeout(resume, pause));
    if (document.hidden) continue;
    try {
      const response = await fetch(address);
      if ([401, 404].includes(response.status)) return;
      if (!response.ok) continue;
      const page = new DOMParser().parseFromString(await response.text(), "text/html");
      if (takeNews(page)) pause = QUICKEST;
      if (!page.querySelector("[data-follow]")) return;
    } catch {
      // The server is away. The next look may find it back.
    }
  }
}

logInFromLink();
addEventListener("hashchange", logInFromLink);
showLocalTimes(document);
// Back and a reload then ask for the page at this address, and do not send the form again.
if ("posted" in document.body.dataset) history.replaceState(null, "", location.href);
const followed = document.querySelector("[data-follow]");
if (followed) follow(followed.dataset.follow);
