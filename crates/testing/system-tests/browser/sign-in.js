// Signing in through a provider, with a pasted token, and with the link of `muster ui`.

import assert from "node:assert/strict";
import { assertAccessible, base, finish, follow, open, shows, visit } from "./harness.js";

const { ISSUER, TOKEN, OWN_BUILD, HIDDEN_BUILD, UI_LINK } = process.env;

async function throughTheProvider() {
  const page = await open({}, [ISSUER]);
  const addresses = [];
  page.on("request", (request) => addresses.push(request.url()));
  await visit(page, `/builds/${OWN_BUILD}`);
  await assertAccessible(page);
  await follow(page, "Sign in with your organization");
  await page.getByLabel("User").fill("ada");
  await follow(page, "Log in");
  await shows(page, "exited with code 1");
  assert.equal(page.url(), `${base}/builds/${OWN_BUILD}`);

  const cookie = (await page.context().cookies()).find(({ name }) => name === "__Host-muster-0");
  assert.deepEqual([cookie.httpOnly, cookie.secure, cookie.value.slice(0, 3)], [true, true, "eyJ"]);
  assert.deepEqual(await page.evaluate(() => [document.cookie, localStorage.length, sessionStorage.length]), [
    "",
    0,
    0,
  ]);
  assert.ok(![...addresses, await page.content()].some((text) => text.includes(cookie.value)));

  // She may read one namespace.
  await visit(page, "/");
  await shows(page, "1 problem in default", "mine");
  await visit(page, `/builds/${HIDDEN_BUILD}`, 404);
  await visit(page, "/builds?namespace=other", 403);
  await shows(page, "You do not have the right to this");

  // A token that is no longer accepted is replaced, since the provider still knows her.
  await page.context().addCookies([{ ...cookie, value: "expired" }]);
  await visit(page, "/builds?namespace=default");
  await shows(page, "mine");

  // The provider's answer is of no use in another browser.
  const other = await open();
  const callback = addresses.find((address) => address.includes("/sign-in/callback?"));
  await visit(other, callback.slice(base.length), 401);
  await shows(other, "did not begin in this browser");

  await page.getByText("More").click();
  await shows(page, "Signed in as people:ada");
  await follow(page, "Sign out");
  await visit(page, "/builds?namespace=default");
  await shows(page, "Sign in to Muster");
}

async function withAPastedToken() {
  const page = await open();
  const paste = async (token) => {
    await page.getByLabel("paste a Kubernetes token").fill(token);
    await follow(page, "Sign in with the token");
  };
  await visit(page, "/builds?phase=FAILED");
  await paste("hunter2");
  await page.getByRole("alert").waitFor();
  await paste(` Bearer ${TOKEN} `);
  assert.equal(page.url(), `${base}/builds?phase=FAILED`);
  await shows(page, "mine", "hidden");
}

async function withTheLinkOfMusterUi() {
  const { origin } = new URL(UI_LINK);
  const [first, second] = [await open({}, [origin]), await open({}, [origin])];
  assert.equal((await second.goto(origin)).status(), 401);
  await first.goto(UI_LINK);
  assert.equal(first.url(), `${origin}/builds`);
  await shows(first, "mine", "hidden");
  assert.ok(!JSON.stringify(await first.context().cookies()).includes(TOKEN));
  assert.equal((await second.goto(UI_LINK)).status(), 401);
  await shows(second, "run `muster ui` again");
  assert.equal((await second.goto(`${origin}/v1/builds`)).status(), 401);
}

await throughTheProvider();
await withAPastedToken();
await withTheLinkOfMusterUi();
await finish();
