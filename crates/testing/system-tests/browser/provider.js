// A real OpenID Connect provider on loopback. It requires PKCE, and takes any name with any password.

import { readFileSync } from "node:fs";
import { createServer } from "node:https";
import { text } from "node:stream/consumers";
import Provider from "oidc-provider";

const { ISSUER, GATEWAY, CERTIFICATE, KEY, SECRET } = process.env;
const provider = new Provider(ISSUER, {
  clients: [{ client_id: "muster", client_secret: SECRET, redirect_uris: [`${GATEWAY}/sign-in/callback`] }],
  pkce: { required: () => true },
  features: { devInteractions: { enabled: false } },
});
const serveProvider = provider.callback();

async function logIn(request, response) {
  if (request.method === "GET") {
    const form = `<form method="post"><input name="user" aria-label="User"><button>Log in</button></form>`;
    return response.setHeader("content-type", "text/html").end(form);
  }
  const accountId = new URLSearchParams(await text(request)).get("user");
  const grant = new provider.Grant({ accountId, clientId: "muster" });
  grant.addOIDCScope("openid");
  await provider.interactionFinished(request, response, {
    login: { accountId },
    consent: { grantId: await grant.save() },
  });
}

createServer({ cert: readFileSync(CERTIFICATE), key: readFileSync(KEY) }, (request, response) =>
  (request.url.startsWith("/interaction/") ? logIn : serveProvider)(request, response),
).listen(new URL(ISSUER).port, "127.0.0.1");
