# The reference results of iebench:shapes for methods that are trained within its CPU budget, by the recipe `tiny`.
data: "iebench:shapes"
seeds: [0, 1, 2]
runs:
  - {name: seq-JEPA, method: seq-jepa}
  - {name: EquiCaps, method: equicaps}
  - {name: CapsIE, method: capsie}
  - {name: SIE, method: sie}
  - {name: SEN, method: sen}
  - {name: EquiMod, method: equimod}
  - {name: AugSelf, method: augself}
  - {name: Conditional-BYOL, method: conditional-byol}
  - {name: Conv-JEPA, method: conv-jepa}
  - {name: ContextSSL, method: contextssl}
  - {name: SimCLR, method: simclr}
  - {name: VICReg, method: vicreg}
  - {name: VICRegTraj, method: vicreg-trajectory}
  - {name: BYOL, method: byol}
  - {name: SimSiam, method: simsiam}
  - {name: LeJEPA, method: lejepa}
  - {name: supervised-class, method: supervised}
  # The controls: a network that is told the rotation, seq-JEPA without its actions, and no training at all.
  - {name: supervised-rotation, method: supervised, settings: {target: rotation}}
  - {name: seq-JEPA-no-action, method: seq-jepa, action: none}
  - {name: untrained, method: vicreg, untrained: true}
