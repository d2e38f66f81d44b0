import { execFileSync } from "node:child_process"
import { readFileSync } from "node:fs"
import { join } from "node:path"

export const passphrase = "passphrase-of-the-key"

/** Makes two authorities, and certificates from them, with OpenSSL. */
export const makeCertificates = (folder: string) => {
  const openssl = (args: string) => execFileSync("openssl", args.split(" "), { cwd: folder, stdio: "pipe" }).toString()
  const read = (file: string) => readFileSync(join(folder, file), "utf8")
  const make = (name: string, args: string) => {
    const key = `-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout ${name}.key`
    openssl(`req -x509 -days 2 -subj /CN=${name} ${key} -out ${name}.pem ${args}`.trim())
    return { cert: read(`${name}.pem`), key: read(`${name}.key`) }
  }
  const issue = (name: string, by: string, address = "127.0.0.1") =>
    make(name, `-CA ${by}.pem -CAkey ${by}.key -addext basicConstraints=CA:false -addext subjectAltName=IP:${address}`)
  return {
    ca: make("ca", "").cert,
    otherCa: make("other", "").cert,
    broker: issue("broker", "ca"),
    misnamed: issue("misnamed", "ca", "127.0.0.2"),
    client: issue("client", "ca"),
    stranger: issue("stranger", "other"),
    encryptedClientKey: openssl(`pkcs8 -topk8 -in client.key -passout pass:${passphrase}`)
  }
}
