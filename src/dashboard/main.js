// Signing in and out, the theme, and the refresh loops.
import { hasToken, keepToken, session } from './api.js';
import { note } from './dom.js';
import { refreshHealth } from './health.js';
import { refreshHistory } from './history.js';
import { countDown, refreshLocks } from './locks.js';
import { clearLookup } from './lookup.js';
import { refreshPlots } from './plot.js';

const REFRESH_MS = 2000;
const COUNTDOWN_MS = 100;
const THEME_KEY = 'escrow-release-theme';
const byId = (/** @type {string} */ id) => document.getElementById(id);

/** Hopeful at first: the service may need no token. */
let isSignedIn = true;

function showSession() {
  byId('console').hidden = !isSignedIn;
  byId('sign-in').hidden = isSignedIn;
  byId('sign-out').hidden = !hasToken();
}

function signOut(reason = '') {
  isSignedIn = false;
  keepToken(null);
  clearLookup();
  byId('confirm').close();
  showSession();
  note(byId('sign-in'), reason, true);
  byId('token').focus();
}

/** The locks need the token checked, so their answer tells which view to show. */
async function enter() {
  await refreshLocks();
  showSession();
  if (isSignedIn) await refreshHistory();
}

session.addEventListener('refused', ({ detail }) => isSignedIn && signOut(hasToken() ? `${detail}.` : ''));
byId('sign-out').onclick = () => signOut();
byId('sign-in').querySelector('form').onsubmit = (event) => {
  event.preventDefault();
  const token = byId('token').value.trim().replace(/^Bearer\s+/i, '').replace(/\s/g, '');
  byId('token').value = '';
  if (!/^[\w.-]+$/.test(token)) return signOut('That is not a token.');
  keepToken(token);
  isSignedIn = true;
  enter();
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
await enter();
for (const refresh of [refreshLocks, refreshHistory]) keepRefreshing(() => isSignedIn && refresh());
