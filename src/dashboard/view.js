// What is being looked at lives in the address, so it survives a reload, Back and sharing.

export const viewed = () => new URLSearchParams(location.hash.slice(1));

/** The address with these parts replaced; an empty one is left out. @param {Record<string, string>} changes */
export function addressWith(changes) {
  const parts = Object.entries({ ...Object.fromEntries(viewed()), ...changes });
  return `#${new URLSearchParams(parts.filter(([, value]) => value))}`;
}

/** Goes there, or shows it afresh if it is there already. @param {Record<string, string>} changes */
export function view(changes) {
  if (addressWith(changes) === (location.hash || '#')) dispatchEvent(new HashChangeEvent('hashchange'));
  else location.hash = addressWith(changes);
}
