// What is being looked at lives in the address, as `#view?name=value`, so it survives a reload, Back and sharing.
import { store } from './store.js';

/** @import {Values} from './types.js' */

function parse() {
  const [, view, query] = /^#?(?:(\w+)(?:\?|$))?(.*)$/.exec(location.hash) ?? [];
  // Links from before there were views name none, and are all about escrows.
  return { view: view ?? (query ? 'escrows' : 'attention'), params: Object.fromEntries(new URLSearchParams(query)) };
}

export const address = store(parse());
addEventListener('hashchange', () => address.set(parse()));

/** @param {string} view @param {Values} [params] Empty ones are left out. */
export function link(view, params = {}) {
  const query = String(new URLSearchParams(Object.entries(params).filter(([, value]) => value)));
  return `#${view}${query && `?${query}`}`;
}

/** @param {string} href @param {'pushState' | 'replaceState'} [how] */
export function go(href, how = 'pushState') {
  if (href !== location.hash) history[how](null, '', href);
  address.set(parse());
}

/** This view's address, with some parts replaced. @param {Values} changes */
export const amended = (changes) => link(address.get().view, { ...address.get().params, ...changes });
