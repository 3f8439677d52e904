// Turns a call from the service into a Stellar transaction, has the wallet sign it, and submits it.
import { contract, rpc } from '@stellar/stellar-sdk';
import type { Call } from './escrow.js';

/** For how long the signed transaction is valid, and for how long its result is awaited. */
const VALID_SECONDS = 120;

/** The transaction was refused or failed, or its result is unknown. */
export class ChainFailure extends Error {}

type Method = (
  values: Call['arguments'],
  options: contract.MethodOptions,
) => Promise<contract.AssembledTransaction<void>>;

export async function signAndSend(
  call: Call,
  rpcUrl: string,
  signTransaction: contract.SignTransaction,
): Promise<'done' | 'declined'> {
  const address = call.arguments.sender ?? call.arguments.caller ?? '';
  try {
    const client = await contract.Client.from({
      contractId: call.contractId,
      networkPassphrase: call.networkPassphrase,
      rpcUrl,
      allowHttp: new URL(rpcUrl).hostname === '127.0.0.1',
      publicKey: address,
      signTransaction: (xdr, options) => signTransaction(xdr, { ...options, address }),
    });

    // The client gets its methods from the contract, so their names have no types.
    const method: Method = Reflect.get(client, call.function);
    const transaction = await method(call.arguments, { timeoutInSeconds: VALID_SECONDS });
    const { getTransactionResponse: result } = await transaction.signAndSend();
    if (result?.status !== rpc.Api.GetTransactionStatus.SUCCESS) throw new Error(`${result?.txHash} failed`);
    return 'done';
  } catch (cause) {
    if (cause instanceof contract.AssembledTransaction.Errors.UserRejected) return 'declined';

    // The lines after the first are for developers.
    const [summary] = cause instanceof Error ? cause.message.split('\n') : [];
    throw new ChainFailure(summary ?? 'The Stellar node gave no usable answer', { cause });
  }
}
