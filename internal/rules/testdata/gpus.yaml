gpus:
  - match: {node: "media-*", model: "*A4000*"}
    shares: 4
    resource: nvidia.com/gpu.shared
  - match:
      uuid: [GPU-5e1f0000-0000-4000-8000-00000000abcd]
    mig: [3g.40gb, 2g.20gb, 2g.20gb]
    powerLimitWatts: 250
  - match: {pci: "0000:3b:00.0", node: desk}
    offer: none
  - mig: []
