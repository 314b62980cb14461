// Runs the browser's side of each form with data-passkey, then posts the credential.

function obstacle() {
  if (/^[\d.]+$|^\[/.test(location.hostname)) {
    return "Passkeys need a host name, not an IP address. On the server's own machine, open this page at localhost.";
  }
  return window.PublicKeyCredential ? "" : "Passkeys need https, and a browser that supports them.";
}

async function optionsFor(form) {
  const embedded = form.querySelector("#passkey-options");
  const data = embedded
    ? JSON.parse(embedded.textContent)
    : await (await fetch(form.action, { headers: { Accept: "application/json" } })).json();
  if (form.elements.passwordless?.checked) {
    const alone = { residentKey: "required", requireResidentKey: true, userVerification: "required" };
    Object.assign(data.creation_options.publicKey.authenticatorSelection, alone);
  }
  return data.creation_options ?? data.request_options;
}

for (const form of document.querySelectorAll("[data-passkey]")) {
  const problem = form.querySelector("[data-problem]");
  const show = (text) => Object.assign(problem, { textContent: text, hidden: !text });
  if ("optional" in form.dataset) form.hidden = Boolean(obstacle());
  show(obstacle());
  form.querySelector("button").disabled = Boolean(obstacle());

  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    try {
      const credential = await webauthnJSON[form.dataset.passkey](await optionsFor(form));
      form.elements.credential.value = JSON.stringify(credential);
      form.submit();
    } catch (error) {
      const isKnown = error.name === "InvalidStateError";
      show(isKnown ? "This device already has a passkey for your account." : "No passkey was used. Try again.");
    }
  });
}
