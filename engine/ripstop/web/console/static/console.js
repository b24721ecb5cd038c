// Every decision works without the scripts. This one logs in from a link, and keeps pages up to date.
"use strict";

const QUICKEST = 1500, SLOWEST = 10000; // milliseconds between looks at a live page
const LONGEST_WAIT = 10000, GOOD_NEWS = 8000; // for an answer, and for how long a recovery is shown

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

const CLOCK = { hour: "2-digit", minute: "2-digit", second: "2-digit" };

function showLocalTimes(root) {
  for (const time of root.querySelectorAll("time")) {
    const moment = new Date(time.dateTime);
    const year = moment.getFullYear() === new Date().getFullYear() ? undefined : "numeric";
    time.title = moment.toISOString();
    time.textContent = moment.toLocaleString([], { year, month: "short", day: "numeric", ...CLOCK });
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
    for (const fold of part.querySelectorAll("details[id][open]")) page.getElementById(fold.id)?.setAttribute("open", "");
    for (const field of part.querySelectorAll("textarea[id]")) page.getElementById(field.id)?.replaceChildren(field.value);
    part.replaceChildren(...fresh.childNodes);
    if (focused) part.querySelector(`[href="${CSS.escape(focused)}"]`)?.focus({ preventScroll: true });
    changed = true;
  }
  for (const part of document.querySelectorAll("[data-watch]")) {
    part.hidden = page.getElementById(part.id)?.dataset.watch === part.dataset.watch;
  }
  return changed;
}

// Gives the page as it now is, or else the name of the trouble.
async function look(address) {
  try {
    // Only a host application's login redirects, and it may lead to another site.
    const response = await fetch(address, { redirect: "manual", signal: AbortSignal.timeout(LONGEST_WAIT) });
    if (response.type === "opaqueredirect" || response.status === 401) return "login";
    if ([403, 404, 410].includes(response.status)) return "gone";
    if (!response.ok) return "error";
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (!page.getElementById("contact")) return "error"; // a proxy has answered
    return page.body.dataset.viewer === document.body.dataset.viewer ? page : "other";
  } catch {
    return "server";
  }
}

const CONTACT = {
  server: "The server cannot be reached. This page has had no news since {time}, and keeps trying.",
  error: "The server answers with an error. This page has had no news since {time}, and keeps trying.",
  login: "Your login has ended. This page has had no news since {time}.",
  other: "Someone else is now logged in. This page has had no news since {time}. Reload it.",
  gone: "What this page shows is gone, or no longer yours to see. It is as it was at {time}.",
  back: "This page is in touch with the server again.",
};

function showContact(state, since) {
  const contact = document.getElementById("contact"), [words, logIn] = contact.children;
  contact.hidden = !state;
  contact.className = `note ${state === "back" ? "good" : "bad"}`;
  words.textContent = CONTACT[state]?.replace("{time}", since.toLocaleTimeString([], CLOCK));
  if (logIn) logIn.hidden = state !== "login";
}

async function follow(address) {
  let heard = new Date(), trouble = null, fading, wake;
  document.addEventListener("visibilitychange", () => wake());
  addEventListener("online", () => wake());
  for (let pause = QUICKEST; ; pause = Math.min(pause * 1.3, SLOWEST)) {
    await new Promise((resume) => setTimeout((wake = resume), pause));
    if (document.hidden) continue;
    const page = await look(address);
    if (typeof page === "string") {
      clearTimeout(fading);
      if (page !== trouble) showContact((trouble = page), heard);
      continue;
    }
    heard = new Date();
    if (trouble) {
      // A new login has a new token for its forms.
      const csrf = page.querySelector("[name=csrf]");
      if (csrf) for (const field of document.querySelectorAll("[name=csrf]")) field.value = csrf.value;
      showContact("back", heard);
      fading = setTimeout(showContact, GOOD_NEWS, null, heard);
    }
    if (takeNews(page) || trouble) pause = QUICKEST;
    trouble = null;
    if (!page.querySelector("[data-follow]")) return;
  }
}

logInFromLink();
addEventListener("hashchange", logInFromLink);
showLocalTimes(document);
// Back and a reload then ask for the page at this address, and do not send the form again.
if ("posted" in document.body.dataset) history.replaceState(null, "", location.href);
const followed = document.querySelector("[data-follow]");
if (followed) follow(followed.dataset.follow);
