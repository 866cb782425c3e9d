// Signs in with the code of `tidegate login` or with a token as the browser's password, and signs out.

import { allowPassword, beginSession, endSession, Refusal, status, UNAUTHORIZED } from "./api.js";
import { part, setText } from "./dom.js";
import { messageOf, showError } from "./tasks.js";

/** This key is set once the tab has been given a code. The browser then asks for a password only on request. */
const USES_CODES = "usesCodes";

/** Whether the page has given way to the request to sign in. */
export const isSignedOut = () => !part("sign-in").hidden;

/** Returns whether the page may go on. If not, it now says how to sign in. */
export async function signIn() {
  const problem = await redeemCode();
  let isKnown = await identify();
  if (!isKnown) {
    showSignIn(problem);
    isKnown = !sessionStorage.getItem(USES_CODES) && (await askForPassword());
  }
  if (!isKnown) return false;
  part("sign-in").hidden = true;
  addEventListener(UNAUTHORIZED, () => showSignIn("You are no longer signed in."));
  return true;
}

const codeInAddress = () => new URLSearchParams(location.hash.slice(1)).get("code");

/** Returns why the code in the address was refused, if it was. */
async function redeemCode() {
  const code = codeInAddress();
  if (code === null) return "";
  // The code leaves the address first, so that it is in no bookmark and no copied link.
  history.replaceState(null, "", location.pathname + location.search);
  sessionStorage.setItem(USES_CODES, "yes");
  try {
    await beginSession(code);
    return "";
  } catch (error) {
    return messageOf(error);
  }
}

/** Returns false if the daemon does not know who is asking. Any other failure is left for the views to show. */
async function identify() {
  try {
    // No time limit applies, because the user may be typing a password.
    const { signed_in_as: name } = await status(null);
    part("sign-out").hidden = name === null;
    part("sign-out").title = `Signed in as ${name}`;
    allowPassword(name === null);
    return true;
  } catch (error) {
    return !(error instanceof Refusal && error.status === 401);
  }
}

async function askForPassword() {
  allowPassword(true);
  const isKnown = await identify();
  if (!isKnown) allowPassword(false);
  return isKnown;
}

/** @param {string} problem */
function showSignIn(problem) {
  allowPassword(false);
  setText("sign-in-problem", problem);
  part("sign-in").hidden = false;
}

async function signOut() {
  await endSession();
  sessionStorage.setItem(USES_CODES, "yes");
  // This leaves nothing in the page that the session has read.
  location.reload();
}

part("sign-out").onclick = () => signOut().catch((error) => showError(`You are still signed in. ${messageOf(error)}`));

part("use-password").onclick = () => {
  sessionStorage.removeItem(USES_CODES);
  location.reload();
};

// A link that is opened in a tab that shows the explorer changes only the end of the address, and loads nothing.
addEventListener("hashchange", () => codeInAddress() !== null && location.reload());
