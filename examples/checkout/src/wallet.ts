// Stands in for a Stellar wallet. It keeps its keys in localStorage, which no real wallet may do.
import { contract, Keypair } from '@stellar/stellar-sdk';
import { element, write } from './view.js';

/** It holds both parties' accounts, so that one person can try the whole journey. */
const ROLES = ['payer', 'recipient'] as const;
type Role = (typeof ROLES)[number];

/** The code with which wallets say that their user declined. */
const DECLINED = -4;

export async function getAddress(role: Role): Promise<string> {
  const address = keypairOf(role).publicKey();
  const reply = await fetch(`faucet/${address}`, { method: 'POST' });
  if (!reply.ok) throw new Error(`The faucet answered ${reply.status}`);
  return address;
}

export const signTransaction: contract.SignTransaction = async (xdr, { address, networkPassphrase = '' } = {}) => {
  const role = ROLES.find((candidate) => keypairOf(candidate).publicKey() === address);
  if (!role) throw new Error(`This needs the wallet of ${address}`);

  if (!(await approves(`Sign this transaction as the ${role}?`))) {
    return { signedTxXdr: '', error: { code: DECLINED, message: 'The user declined' } };
  }
  return contract.basicNodeSigner(keypairOf(role), networkPassphrase).signTransaction(xdr);
};

function keypairOf(role: Role): Keypair {
  const secret = localStorage.getItem(role) ?? Keypair.random().secret();
  localStorage.setItem(role, secret);
  return Keypair.fromSecret(secret);
}

async function approves(question: string): Promise<boolean> {
  const dialog = element('wallet', HTMLDialogElement);
  write('wallet-question', question);
  dialog.returnValue = '';
  dialog.showModal();

  await new Promise((resolve) => dialog.addEventListener('close', resolve, { once: true }));
  return dialog.returnValue === 'approve';
}
