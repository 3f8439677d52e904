// The frame around the three views: signing in and out, the theme and the headline.
import { address, go, link } from './address.js';
import { read } from './api.js';
import { Attention } from './attention.js';
import { Books } from './books.js';
import { dialog, notice } from './dialog.js';
import { Escrows } from './escrows.js';
import { dependencies, headline, useHealth } from './health.js';
import { button, card, hint, problem, submitted } from './parts.js';
import { useReading } from './reading.js';
import { admit, keepsBooks, session, signOut, token, tryToken } from './session.js';
import { h, html, render, useLayoutEffect, useRef, useState } from './vendor.js';
import { who } from './words.js';

/** @import {Reading} from './reading.js' */
/** @import {Status} from './types.js' */

const THEME_KEY = 'escrow-release-theme';
/** @type {Record<string, string>} */
const VIEWS = { attention: 'Attention', escrows: 'Escrows', books: 'Books' };

function Theme() {
  const ofSystem = matchMedia('(prefers-color-scheme: dark)').matches ? 'dark' : 'light';
  const [theme, setTheme] = useState(localStorage.getItem(THEME_KEY) ?? ofSystem);
  document.documentElement.dataset.theme = theme;
  const other = theme === 'dark' ? 'light' : 'dark';
  return button(other === 'dark' ? 'Dark theme' : 'Light theme', () => {
    localStorage.setItem(THEME_KEY, other);
    setTheme(other);
  });
}

/** @param {{error?: string}} props */
function SignIn({ error }) {
  const { standing, caller, refusal } = session.use();
  const input = useRef(/** @type {HTMLInputElement | null} */ (null));
  useLayoutEffect(() => input.current?.focus(), []);
  const onSubmit = submitted((values) => {
    input.current?.form?.reset();
    tryToken(values.token ?? '');
  });
  return card('sign-in', 'Sign in', [
    hint(html`Paste an admin, finance or support token, or make one with${' '}
      <code>escrow-release token --role admin --user YOUR_NAME</code>. It is kept only in this tab.`),
    html`<form class="search" onSubmit=${onSubmit}>
      <input ref=${input} name="token" type="password" aria-label="Token" placeholder="Token" autocomplete="off" required />
      <button class="primary">Sign in</button>
    </form>`,
    problem(standing === 'out' ? refusal : error),
    hint(standing === 'checking' && !error && 'Checking the token…'),
    hint(caller && `Sign in as ${caller.userId} again, and you will find everything as you left it.`),
  ]);
}

/** All that belongs to one person. @param {{view: string, status: Reading<Status>}} props */
function Console({ view, status }) {
  const { params } = address.use();
  const said = notice.use();
  useLayoutEffect(() => () => dialog.set(null), []);
  useLayoutEffect(() => {
    scrollTo(0, 0);
    return () => notice.set('');
  }, [view, params.find]);
  return html`
    <div id="console" class="stack" tabindex="-1" hidden=${session.use().standing !== 'in'}>
      ${view === 'books' ? h(Books, { status }) : view === 'escrows' ? h(Escrows, {}) : h(Attention, { status })}
      <div id="notice" role="status">${said && [html`<p>${said}</p>`, button('OK', () => notice.set(''))]}</div>
      ${dialog.use()}
    </div>`;
}

function App() {
  const { standing, caller } = session.use();
  const here = address.use();
  const views = Object.keys(VIEWS).filter((name) => name !== 'books' || !caller || keepsBooks(caller));
  const view = views.includes(here.view) ? here.view : 'attention';
  const health = useHealth();
  const status = useReading(
    token(),
    async (signal) => {
      const data = await read('admin/status', {}, { signal });
      if (!signal.aborted) admit(data.caller);
      return data;
    },
    { isPublic: standing === 'checking' },
  );
  const isIn = standing === 'in';
  // The sign-in form takes the focus with it when it goes.
  useLayoutEffect(() => {
    if (isIn && !dialog.get()) document.getElementById('console')?.focus({ preventScroll: true });
  }, [isIn]);
  document.title = `${VIEWS[view]} · Escrow operations`;

  function leave() {
    signOut();
    go(link('attention'), 'replaceState');
  }
  const tab = (/** @type {string} */ name) =>
    html`<a href=${link(name)} aria-current=${name === view ? 'page' : undefined}>${VIEWS[name]}</a>`;

  return html`
    <header class="top">
      <h1><img src="admin/icon.svg" alt="" width="26" height="26" />Escrow operations</h1>
      ${isIn && html`<nav class="tabs" aria-label="Views">${views.map(tab)}</nav>`}
    </header>
    <main class="stack">
      <section id="health" aria-label="Health">
        ${headline(health, status.data?.chain?.shortfalls)}
        ${(!isIn || view === 'attention') && dependencies(health)}
      </section>
      ${!isIn && h(SignIn, { error: status.error })}
      ${caller && h(Console, { key: who(caller), view, status })}
    </main>
    <footer class="bottom">
      <span class="hint">${isIn && caller && `Signed in as ${who(caller)}`}</span>
      <a href="docs/">API</a>
      ${h(Theme, {})}
      ${(token() || (caller && !isIn)) && button('Sign out', leave)}
    </footer>`;
}

render(h(App, {}), document.getElementById('app') ?? document.body);
