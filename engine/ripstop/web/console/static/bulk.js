// Presses "Go on" until an operation on many runs is done. Without this script, a person does.
"use strict";

async function goOnUntilDone() {
  const halt = document.getElementById("halt");
  halt.hidden = false;
  halt.onclick = () => (halt.hidden = true);
  for (let form; !halt.hidden && (form = document.querySelector("form[data-going]")); ) {
    const button = form.querySelector("button");
    button.hidden = true;
    try {
      const response = await fetch(form.action, { method: "POST", body: new URLSearchParams(new FormData(form)) });
      const page = new DOMParser().parseFromString(await response.text(), "text/html");
      document.getElementById("bulk").replaceChildren(...page.getElementById("bulk").childNodes);
    } catch {
      button.hidden = form.querySelector("[data-lost]").hidden = false;
      break;
    }
  }
  halt.hidden = true;
}

goOnUntilDone();
