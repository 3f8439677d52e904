// Who is signed in, and their token.
import { store } from './store.js';

/** @import {Caller} from './types.js' */

const TOKEN_KEY = 'escrow-release-token';
const CALLER_KEY = 'escrow-release-caller';

/** After a reload, an outage must not look like being signed out. @type {Caller | null} */
const remembered = JSON.parse(sessionStorage.getItem(CALLER_KEY) ?? 'null');

/** `caller` outlasts a token that expires, so that the same person finds their work again.
 * @type {ReturnType<typeof store<{standing: 'checking' | 'in' | 'out', caller: Caller | null, refusal?: string}>>} */
export const session = store({ standing: remembered ? 'in' : 'checking', caller: remembered });

export const token = () => sessionStorage.getItem(TOKEN_KEY);
export const isAdmin = () => session.get().caller?.role === 'admin';

/** @param {Caller} caller */
export const keepsBooks = ({ role }) => role === 'admin' || role === 'finance';

/** @param {string} text */
export function tryToken(text) {
  const pasted = text.replace(/^\s*Bearer\s+/i, '').replace(/\s/g, '');
  if (!/^[\w.-]+$/.test(pasted)) return refuse('That is not a token.');
  sessionStorage.setItem(TOKEN_KEY, pasted);
  session.set({ standing: 'checking', caller: session.get().caller });
}

/** @param {Caller} caller */
export function admit(caller) {
  sessionStorage.setItem(CALLER_KEY, JSON.stringify(caller));
  if (session.get().standing !== 'in') session.set({ standing: 'in', caller });
}

/** @param {string} refusal */
export function refuse(refusal) {
  for (const key of [TOKEN_KEY, CALLER_KEY]) sessionStorage.removeItem(key);
  session.set({ standing: 'out', caller: session.get().caller, refusal });
}

export function signOut() {
  sessionStorage.clear();
  session.set({ standing: 'out', caller: null });
}
