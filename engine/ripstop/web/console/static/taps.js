// A tap that was meant for one page must decide nothing on the next, however slowly it is repeated.
"use strict";

const TAP = "ripstop tap";
const NEAR = 40; // pixels, about a fingertip
const PATIENCE = 5000; // milliseconds with no tap, after which one on the same spot is meant
const RESEND = 5000; // milliseconds before a page that got no answer may send a form again

let spot = null; // where the last tap landed, until the person does something else
let isFromPageBefore = false, tappedAt = 0, sentAt = -Infinity;

const isOnSpot = (event) => spot && Math.hypot(event.clientX - spot.x, event.clientY - spot.y) < NEAR;

function leaveSpot() {
  if (!spot) return;
  spot = null;
  isFromPageBefore = false;
  stored.remove(TAP);
  document.getElementById("slip").hidden = true;
}

// A browser scrolls by itself too, so scrolling is known by the wheel, or by a touch that the browser takes over.
for (const type of ["keydown", "wheel", "pointercancel"]) addEventListener(type, leaveSpot, { capture: true, passive: true });
addEventListener("pointermove", (event) => isOnSpot(event) || leaveSpot(), true);

addEventListener("click", (event) => {
  if (!event.detail) return; // from the keyboard
  if (!isOnSpot(event) || event.timeStamp - tappedAt > PATIENCE) leaveSpot();
  tappedAt = event.timeStamp;
  stored.set(TAP, spot = { x: event.clientX, y: event.clientY });
  if (!isFromPageBefore || !event.target.closest(".choices")) return;
  event.preventDefault();
  document.getElementById("slip").hidden = false;
}, true);

// A second tap or a held key would drop the answer to the first, or reach the other button.
addEventListener("submit", (event) => {
  if (event.target.method !== "post") return;
  if (event.timeStamp - sentAt < RESEND) event.preventDefault();
  else sentAt = event.timeStamp;
}, true);

// The wait begins when the page appears, since it may have been slow to come.
function arrive() {
  spot = stored.get(TAP);
  isFromPageBefore = spot !== null;
  tappedAt = performance.now();
  sentAt = -Infinity;
}

arrive();
addEventListener("pageshow", (event) => event.persisted && arrive());
