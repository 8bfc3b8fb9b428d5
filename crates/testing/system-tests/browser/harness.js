// What the scripts in this folder share. A system test starts Muster, and then runs one of them.

import assert from "node:assert/strict";
import { createInterface } from "node:readline";
import axe from "axe-core";
import { chromium } from "playwright-core";

/** Generous, because it is only ever reached by a test that fails. */
const PATIENCE = 90000;
const UID = /[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}/;

export const PHONE = { viewport: { width: 390, height: 800 }, colorScheme: "dark" };
export const base = process.env.GATEWAY;

const answers = createInterface({ input: process.stdin })[Symbol.asyncIterator]();
/** What no page may ever do. */
const offences = [];
const browser = await chromium.launch({
  executablePath: process.env.CHROMIUM,
  // Chromium itself can reach only this machine, whatever a page asks for.
  args: ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost", "--no-proxy-server"],
});

/** Asks the system test to do something, and returns its answer once it has. */
export async function ask(step) {
  console.log(step);
  return (await answers.next()).value;
}

/** A page in a browser profile of its own. It may talk to the gateway, and to the origins in `alsoAllowed`. */
export async function open(options = {}, alsoAllowed = []) {
  const context = await browser.newContext({ timezoneId: "Asia/Tokyo", ignoreHTTPSErrors: true, ...options });
  context.setDefaultTimeout(PATIENCE);
  const page = await context.newPage();
  const offend = (what) => offences.push(`${page.url()}: ${what}`);
  page.on("pageerror", offend);
  page.on("dialog", (dialog) => offend(`a script opened the dialog ${dialog.message()}`));
  page.on("console", (message) => /Content.Security.Policy/i.test(message.text()) && offend(message.text()));
  page.on("request", (request) => {
    if (![base, ...alsoAllowed].includes(new URL(request.url()).origin)) offend(`it asked for ${request.url()}`);
  });
  return page;
}

export async function visit(page, path, status = 200) {
  const response = await page.goto(base + path);
  assert.equal(response.status(), status, `${path}: ${await page.locator("body").innerText()}`);
}

/** Waits until the page shows all of these texts. */
export async function shows(page, ...texts) {
  for (const text of texts) {
    try {
      await page.getByText(text).filter({ visible: true }).first().waitFor();
    } catch {
      assert.fail(`${page.url()} lacks ${text}:\n${await page.locator("body").innerText()}`);
    }
  }
}

/** Clicks the first link or button with this name, and waits for the page that it leads to. */
export async function follow(page, name) {
  const target = page.getByRole("link", { name }).or(page.getByRole("button", { name }));
  await Promise.all([page.waitForEvent("load"), target.first().click()]);
}

/** Fails on any serious or critical finding of axe, and on a page that is wider than the screen. */
export async function assertAccessible(page) {
  await page.evaluate(axe.source);
  const { violations } = await page.evaluate(() => window.axe.run({ resultTypes: ["violations"] }));
  const serious = violations.filter(({ impact }) => ["serious", "critical"].includes(impact));
  const findings = serious.map(({ id, nodes }) => `${id}: ${nodes[0].html} ${nodes[0].failureSummary}`);
  assert.deepEqual(findings, [], page.url());
  const width = await page.evaluate(() => document.documentElement.scrollWidth);
  assert.ok(width <= page.viewportSize().width, `${page.url()} is ${width} pixels wide`);
}

/** A path with its variable parts left out, such as /builds/UID/log. */
export function routeOf(path) {
  return path.replace(UID, "UID").replace(/^\/series\/.+/, "/series/NAME");
}

/** Follows links from `starts`, and calls `check` on one page for each value of `keyOf`. Returns those values. */
export async function crawl(page, starts, keyOf, check) {
  const found = new Map(starts.map((path) => [keyOf(path), path]));
  for (const path of found.values()) {
    await visit(page, path);
    const addresses = await page.locator("a[href^='/']").evaluateAll((all) => all.map((a) => a.getAttribute("href")));
    const links = addresses.map((address) => new URL(address, base).pathname);
    for (const link of links) {
      const isJson = link === "/openapi.json" || link.startsWith("/v1/");
      if (!isJson && !found.has(keyOf(link))) found.set(keyOf(link), link);
    }
    await check(path);
  }
  return [...found.keys()];
}

export async function finish() {
  await browser.close();
  assert.deepEqual(offences, []);
  process.exit(0);
}
