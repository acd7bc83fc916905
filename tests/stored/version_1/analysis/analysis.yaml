data: data.root
simulation: {files: mc.root, weight: w}
features: [x]
nuisances: [{name: rate, norm: 0.05}]
methods: [KolmogorovSmirnov]
toys: 4
output: kept
