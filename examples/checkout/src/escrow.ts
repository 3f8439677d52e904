// The calls to the service. Every request and reply has its type from docs/openapi.json.
import type { components, operations } from './openapi.js';

type Schemas = components['schemas'];
type Json<Message> = Message extends { content: { 'application/json': infer Body } } ? Body : never;
type Responses<Name extends keyof operations> = operations[Name]['responses'];
type Success<Name extends keyof operations> = Json<Responses<Name>[keyof Responses<Name> & (200 | 201)]>;

type Answer<Body> = (Body & { success: true; message: string }) | (Schemas['ErrorReply'] & { success: false });

export type Escrow = Schemas['Escrow'];
export type ErrorCode = Schemas['ErrorCode'];
export type Call = Schemas['ContractCall'];
type Terms = Json<operations['prepare']['requestBody']>;
type Release = Json<operations['release']['requestBody']>;

/** For how long one request is repeated, before the customer is asked whether to go on. */
const PATIENCE_MS = 60_000;
const TIMEOUT_MS = 20_000;
const PAUSE_WITHOUT_REPLY_MS = 2000;

/** The service said no, and repeating will not change that. */
export class Refusal extends Error {
  constructor(readonly reply: Schemas['ErrorReply']) {
    super(reply.message);
  }
}

export const pause = (milliseconds: number) => new Promise((resolve) => setTimeout(resolve, milliseconds));

export class EscrowService {
  constructor(
    private readonly url: string,
    private readonly token: string,
  ) {}

  async find(deliveryId: string): Promise<Escrow | undefined> {
    try {
      return (await this.send<'getEscrowByDelivery'>(`delivery/${deliveryId}`)).data;
    } catch (error) {
      if (error instanceof Refusal && error.reply.code === 'escrow_not_found') return undefined;
      throw error;
    }
  }

  /** The call that pays. Once this returns, the service records the payment whether or not the page stays open. */
  async prepare(terms: Terms): Promise<Call> {
    return callIn(await this.send<'prepare'>('prepare', terms));
  }

  /** The call that releases. Throws the refusal that the release would meet. */
  async askToRelease(escrowId: string): Promise<Call> {
    return callIn(await this.send<'release'>('release?dryRun=true', { escrowId }));
  }

  /** Sends the same request again while there is no reply, or the reply has Retry-After. */
  private async send<Name extends keyof operations>(path: string, body?: Terms | Release): Promise<Success<Name>> {
    const deadline = Date.now() + PATIENCE_MS;
    for (;;) {
      const reply = await this.sendOnce<Success<Name>>(path, body).catch(() => undefined);
      if (reply?.body.success) return reply.body;
      if (reply?.body.success === false && !reply.retryAfter) throw new Refusal(reply.body);

      const wait = Number(reply?.retryAfter) * 1000 || PAUSE_WITHOUT_REPLY_MS;
      if (Date.now() + wait > deadline) throw new Error(reply?.body.message ?? 'The service did not answer');
      await pause(wait);
    }
  }

  private async sendOnce<Body>(path: string, body?: Terms | Release) {
    const reply = await fetch(`${this.url}/api/v1/escrow/${path}`, {
      method: body ? 'POST' : 'GET',
      headers: { Authorization: `Bearer ${this.token}`, 'Content-Type': 'application/json' },
      body: body ? JSON.stringify(body) : null,
      signal: AbortSignal.timeout(TIMEOUT_MS),
    });
    const answer: Answer<Body> = await reply.json();
    return { retryAfter: reply.headers.get('Retry-After'), body: answer };
  }
}

function callIn({ data }: { data: Schemas['EscrowData'] }): Call {
  if (!data.call) throw new Error('The service gave no call to sign');
  return data.call;
}
