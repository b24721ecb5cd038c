// Comforts only: every decision works without this script.
"use strict";

const QUICKEST = 1500, SLOWEST = 10000; // milliseconds between looks at a live page
const RESEND = 5000; // milliseconds before a page that got no answer may send a form again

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

// What is typed is kept in this tab until its card is decided. A control's name holds its card's id, and its key holds
// the revision too, so a draft returns only to the very call for which it was typed.
const DRAFT = "ripstop draft ";
const isTicked = (control) => control.type === "checkbox";
const cardControls = () => [...document.querySelectorAll("form[method=post] [name*='.']:not([type=hidden])")];
const draftKey = (control) => `${DRAFT}${control.name} ${control.form.elements.revision?.value ?? ""}`;

function withDrafts(use) {
  try {
    use(sessionStorage);
  } catch {
    // Storage is off or full. Each control still shows what it will send.
  }
}

function keepDraft(control) {
  withDrafts((drafts) => drafts.setItem(draftKey(control), isTicked(control) && !control.checked ? "" : control.value));
}

function forgetDrafts(card = "") {
  withDrafts((drafts) => {
    for (const key of Object.keys(drafts)) if (key.startsWith(DRAFT) && key.includes(card)) drafts.removeItem(key);
  });
}

function restoreDrafts() {
  for (const part of document.querySelectorAll("[data-decided]")) forgetDrafts(part.dataset.decided);
  withDrafts((drafts) => {
    for (const control of cardControls()) {
      const draft = drafts.getItem(draftKey(control));
      if (draft === null) continue;
      if (isTicked(control)) control.checked = draft === control.value;
      else control.value = draft;
    }
  });
}

function isChanged(control) {
  if (control.options) return control.selectedIndex !== Math.max([...control.options].findIndex((o) => o.defaultSelected), 0);
  return isTicked(control) ? control.checked !== control.defaultChecked : control.value !== control.defaultValue;
}

// Nothing that will be sent may be out of sight.
function unfoldChanges() {
  for (const control of cardControls().filter(isChanged)) {
    for (let fold = control.closest("details"); fold; fold = fold.parentElement.closest("details")) fold.open = true;
  }
}

// Wherever the card shows an argument that is being edited, the old value is struck out and the new one follows it.
function showEdits() {
  const button = document.querySelector("[data-edited]");
  if (!button) return;
  const edits = new Map();
  for (const field of button.form.querySelectorAll("[data-edits]")) {
    const controls = [...field.querySelectorAll("[name]")];
    if (!("changed" in field.dataset || controls.some(isChanged))) continue;
    edits.set(field.dataset.edits, controls.map((control) => control.value).filter(Boolean).join(" · "));
  }
  for (const value of document.querySelectorAll("article [data-argument]")) {
    const typed = edits.get(value.dataset.argument);
    if (value.nextElementSibling?.matches("ins")) value.nextElementSibling.remove();
    value.classList.toggle("replaced", typed !== undefined);
    if (typed !== undefined) value.after(Object.assign(document.createElement("ins"), { textContent: typed || "(empty)" }));
  }
  button.dataset.plain ??= button.textContent;
  button.textContent = edits.size ? button.dataset.edited : button.dataset.plain;
}

const picks = () => [...document.querySelectorAll("input[name^='pick.']")];

function showSelection() {
  const all = document.getElementById("all");
  if (!all) return;
  const count = picks().filter((pick) => pick.checked).length;
  all.dataset.plain ??= all.textContent;
  all.textContent = count === picks().length ? "Select none" : all.dataset.plain;
  document.getElementById("selected").textContent = `${count} selected`;
}

function showForms() {
  unfoldChanges();
  showEdits();
  showSelection();
}

document.getElementById("all")?.addEventListener("click", (event) => {
  event.preventDefault();
  const checked = !picks().every((pick) => pick.checked);
  for (const pick of picks()) keepDraft(Object.assign(pick, { checked }));
  showSelection();
});

document.addEventListener("input", ({ target }) => {
  if (!cardControls().includes(target)) return;
  keepDraft(target);
  showForms();
});

// A fold that holds a change stays open.
document.addEventListener("toggle", unfoldChanges, true);

// A second tap or a held key would drop the answer to the first, or reach the other button.
let sentAt = -Infinity;
document.addEventListener("submit", (event) => {
  if (event.target.method !== "post") return;
  if (event.timeStamp - sentAt < RESEND) return event.preventDefault();
  sentAt = event.timeStamp;
  if (event.target.action.endsWith("/logout")) forgetDrafts();
});

// This also runs when Back brings the page out of the browser's cache.
addEventListener("pageshow", () => {
  sentAt = -Infinity;
  restoreDrafts();
  showForms();
});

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
restoreDrafts();
showForms();
const followed = document.querySelector("[data-follow]");
if (followed) follow(followed.dataset.follow);
