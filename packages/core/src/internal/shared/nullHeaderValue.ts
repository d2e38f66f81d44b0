/** The empty Buffer that a header's null value reads as. A producer writes this one as null again, and any other as empty. */
export const nullHeaderValue: Buffer = Buffer.alloc(0)
