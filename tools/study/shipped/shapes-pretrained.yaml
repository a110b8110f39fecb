# The reference results of iebench:shapes for pretrained encoders, with their controls. It needs the extra `hf`.
data: "iebench:shapes"
seeds: [0, 1, 2]
runs:
  - {name: DINOv2-base, encoder: "hf:facebook/dinov2-base"}
  - {name: MAE-base, encoder: "hf:facebook/vit-mae-base"}
  - {name: ViT-base, encoder: "hf:google/vit-base-patch16-224"}
  - {name: DINOv2-small, encoder: "hf:facebook/dinov2-small"}
  - {name: ResNet-50, encoder: "timm:resnet50.a1_in1k"}
  - {name: ResNet-50-microsoft, encoder: "hf:microsoft/resnet-50"}
  - {name: ResNet-18, encoder: "timm:resnet18.a1_in1k"}
  - {name: ResNet-18-untrained, encoder: "random:resnet18"}
  - {name: pixels, encoder: "pixels.py:Pixels"}
