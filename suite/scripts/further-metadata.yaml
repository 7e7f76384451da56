about: A client may add its own keys to `_meta`, and params that are empty.
steps:
  - request: "${ping}"
    params: {}
  - request: "${ping}"
    params:
      _meta:
        com.example/trace: { depth: 1 }
        traceparent: 00-7c3a5e1f9b2d4c60a8e4f1b3d5c7092e-4d2f6a8c1e3b5079-01
