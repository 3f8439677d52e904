// The demo's shop and Stellar node, and the service behind them.
import assert from 'node:assert/strict';
import { setTimeout as pause } from 'node:timers/promises';
import { call, tokenFor } from './support.js';

export const { CHECKOUT_URL = '', CHECKOUT_SERVICE_URL = '' } = process.env;
const adminToken = tokenFor('admin');

/** @param {string} path */
export const asAdmin = async (path) => (await call(path, undefined, adminToken, CHECKOUT_SERVICE_URL)).data;

/** The delivery's escrow, once it has this status. @param {string} deliveryId @param {string} status */
export async function onceIt(deliveryId, status) {
  for (let tries = 0; tries < 240; tries++) {
    const escrow = await asAdmin(`escrow/delivery/${deliveryId}`);
    if (escrow?.lockStatus === status) return escrow;
    await pause(250);
  }
  assert.fail(`the escrow was never ${status}`);
}

/** @param {string} address @returns {Promise<Record<'serviceUrl' | 'rpcUrl' | 'token' | 'deliveryId', string>>} */
export async function orderAt(address) {
  const id = new URL(address).searchParams.get('order');
  return (await fetch(`${CHECKOUT_URL}/shop/orders/${id}`)).json();
}
