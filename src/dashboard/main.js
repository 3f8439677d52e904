// Signing in and out, the theme, and the refresh loops.
import { call, hasToken, keepCaller, keepToken, knownCaller, session } from './api.js';
import { refreshAttention } from './attention.js';
import { refreshDiscrepancies } from './discrepancies.js';
import { note } from './dom.js';
import { caller } from './entries.js';
import { openEscrows, refreshEscrows } from './escrows.js';
import { refreshHealth } from './health.js';
import { refreshFailures, refreshHistory } from './history.js';
import { countDown, refreshLocks } from './locks.js';
import { openLookup, refreshLookup } from './lookup.js';
import { refreshPlots } from './plot.js';
import './statement.js';
import './totals.js';
import { refreshWebhooks } from './webhooks.js';

const REFRESH_MS = 2000;
const COUNTDOWN_MS = 100;
const THEME_KEY = 'escrow-release-theme';
const byId = (/** @type {string} */ id) => document.getElementById(id);

const forAdmin = (/** @type {() => unknown} */ refresh) => () => knownCaller()?.role === 'admin' && refresh();
/** The parts that do not depend on the address. */
const PANELS = [refreshFailures, refreshAttention, ...[refreshLocks, refreshHistory, refreshWebhooks].map(forAdmin)];
const REFRESHES = [refreshStatus, refreshLookup, refreshEscrows, ...PANELS];

/** `unknown` until the service has accepted or refused the token, or the lack of one.
 * @type {'unknown' | 'in' | 'out'} */
let standing = 'unknown';

/** @param {typeof standing} now @param {string} message @param {boolean} [isError] */
function showSession(now, message, isError = true) {
  standing = now;
  byId('console').hidden = now !== 'in';
  byId('sign-in').hidden = now === 'in';
  byId('sign-out').hidden = !hasToken();
  if (now !== 'in') byId('who').textContent = '';
  note(byId('sign-in'), message, isError);
}

function signOut(reason = '') {
  keepToken(null);
  for (const dialog of document.querySelectorAll('dialog')) dialog.close();
  for (const line of document.querySelectorAll('.outcome')) line.replaceChildren();
  showSession('out', reason);
  byId('token').focus();
}

/** Nothing is shown until this has said who is signed in. */
async function refreshStatus() {
  const status = await call('admin/status').catch((error) => ({ error }));
  if (status.error) return standing === 'unknown' && showSession('unknown', `${status.error.message}. Trying again…`);
  keepCaller(status.caller);
  enter();
  await refreshDiscrepancies(status.chain);
}

function enter() {
  byId('who').textContent = `Signed in as ${caller({ caller: knownCaller() })}`;
  document.body.dataset.role = knownCaller().role;
  if (standing !== 'unknown') return;
  showSession('in', '');
  openView();
  for (const refresh of PANELS) refresh();
}

const openView = () => standing === 'in' && [openLookup(), openEscrows()];

addEventListener('hashchange', openView);
session.addEventListener('refused', ({ detail }) => standing !== 'out' && signOut(hasToken() ? `${detail}.` : ''));
byId('sign-out').onclick = () => {
  signOut();
  history.replaceState(null, '', location.pathname);
};
byId('sign-in').querySelector('form').onsubmit = (event) => {
  event.preventDefault();
  const token = byId('token').value.trim().replace(/^Bearer\s+/i, '').replace(/\s/g, '');
  byId('token').value = '';
  if (!/^[\w.-]+$/.test(token)) return signOut('That is not a token.');
  keepToken(token);
  showSession('unknown', 'Checking the token…', false);
  refreshStatus();
};

/** @param {string} theme */
function applyTheme(theme) {
  const other = theme === 'dark' ? 'light' : 'dark';
  document.documentElement.dataset.theme = theme;
  byId('theme').textContent = other === 'dark' ? 'Dark theme' : 'Light theme';
  byId('theme').onclick = () => {
    localStorage.setItem(THEME_KEY, other);
    applyTheme(other);
  };
}

/** Each part has its own loop, so one that hangs holds up no other. @param {() => unknown} refresh */
async function keepRefreshing(refresh) {
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
    if (!document.hidden) await refresh();
  }
}

applyTheme(localStorage.getItem(THEME_KEY) ?? (matchMedia('(prefers-color-scheme: dark)').matches ? 'dark' : 'light'));
setInterval(countDown, COUNTDOWN_MS);
for (const refresh of [refreshHealth, refreshPlots]) refresh().then(() => keepRefreshing(refresh));
// After a reload, an outage must not look like being signed out.
if (knownCaller()) enter();
refreshStatus();
for (const refresh of REFRESHES) {
  keepRefreshing(() => (standing === 'in' || (standing === 'unknown' && refresh === refreshStatus)) && refresh());
}
