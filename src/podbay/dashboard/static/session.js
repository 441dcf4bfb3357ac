// The key that this tab is signed in with. It is in no cookie, so no other site's request can carry it, and it is
// forgotten when the last tab closes. A new tab asks the open ones for it.

const STORED = "podbay-token";
const tabs = new BroadcastChannel("podbay-session");

export const session = Object.assign(new EventTarget(), {
  token: sessionStorage.getItem(STORED),
  /** Why it is signed out. */
  reason: "",
  /** The key and its tenant, once the server has described them. */
  me: null,
});

export function setToken(token, reason = "") {
  if (token) sessionStorage.setItem(STORED, token);
  else sessionStorage.removeItem(STORED);
  Object.assign(session, { token, reason, me: null }).dispatchEvent(new Event("change"));
}

export function signOut() {
  tabs.postMessage({ ended: session.token });
  setToken(null);
}

export const askOtherTabs = () => tabs.postMessage({ wanted: true });
export const can = (scope) => session.me.key.scopes.some((each) => each === scope || each === "admin");

tabs.onmessage = ({ data }) => {
  if (data.wanted && session.me) tabs.postMessage({ token: session.token });
  else if (data.token && !session.token) setToken(data.token);
  else if (data.ended && data.ended === session.token) setToken(null);
};
