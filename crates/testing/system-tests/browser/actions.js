// Cancel, retry and stop ask first, and only the gateway's own pages can send them.

import assert from "node:assert/strict";
import { createServer } from "node:http";
import { ask, assertAccessible, base, finish, follow, open, shows, visit } from "./harness.js";

const build = `/builds/${process.env.BUILD}`;
const form = `<form method="post" action="${base}${build}/cancel"><button>Win a prize</button></form>`;
const otherSite = createServer((_, response) => response.setHeader("content-type", "text/html").end(form));
await new Promise((resolve) => otherSite.listen(0, "127.0.0.1", resolve));
const otherOrigin = `http://127.0.0.1:${otherSite.address().port}`;

const page = await open({}, [otherOrigin]);
await page.goto(otherOrigin);
await follow(page, "Win a prize");
await shows(page, "a page of another site may not send this request");

await visit(page, build);
await follow(page, "Cancel");
await assertAccessible(page);
await follow(page, "No, go back");
await ask("see that it still runs");
await follow(page, "Cancel");
await follow(page, "Yes, cancel it");
await ask("see that it is cancelled");

await follow(page, "Retry");
await follow(page, "Yes, retry it");
assert.notEqual(page.url(), base + build);
await shows(page, "It is running.");

await visit(page, `/workers/${process.env.WORKER}`);
await follow(page, "Stop");
await follow(page, "Yes, stop it");
await finish();
