// For each line of input, prints "ok" and the identity of the JavaScript SDK
// named by the argument (v2 or v3), or "error" and the reason.
const readline = require("node:readline");

function v3() {
  const { STS } = require("@aws-sdk/client-sts");
  const sts = new STS({ endpoint: process.env.AWS_ENDPOINT_URL });
  return () => sts.getCallerIdentity({});
}

function v2() {
  const STS = require("aws-sdk/clients/sts");
  // This SDK predates AWS_ENDPOINT_URL.
  const sts = new STS({ endpoint: process.env.AWS_ENDPOINT_URL });
  return () => sts.getCallerIdentity().promise();
}

async function main() {
  const identify = { v2, v3 }[process.argv[2]]();
  console.log("ready");
  for await (const _ of readline.createInterface({ input: process.stdin })) {
    try {
      console.log("ok", (await identify()).Arn);
    } catch (error) {
      console.log("error", String(error).replace(/\s+/g, " "));
    }
  }
}

main();
