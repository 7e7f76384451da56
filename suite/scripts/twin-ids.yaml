about: Two ids that differ only in type are two requests.
# Over HTTP the two have no order, so what a server makes of them would differ from run to run.
transport: stdio
steps:
  - { request: "${ping}", id: 8800088, wait: false }
  - { request: "${ping}", id: "8800088" }
