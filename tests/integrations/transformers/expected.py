"""The classes that compute with torch and are not wholly native. All others must be."""

PARTLY_NATIVE = [
    "DINOv3ViTImageProcessor",
    "DepthProImageProcessor",
    "Gemma4UnifiedImageProcessor",
    "Gemma4UnifiedVideoProcessor",
    "InklingImageProcessor",
    "Kosmos2_5ImageProcessor",
    "MobileViTImageProcessor",
    "Molmo2ImageProcessor",
    "Molmo2VideoProcessor",
    "Molmo3VideoProcessor",
    "NemotronH_Omni_Reasoning_V3ImageProcessor",
    "NougatImageProcessor",
    "Owlv2ImageProcessor",
    "PPDocLayoutV4ImageProcessor",
    "PPFormulaNetImageProcessor",
    "PPLCNetImageProcessor",
    "PPOCRV5ServerDetImageProcessor",
    "PPOCRV5ServerRecImageProcessor",
    "PPOCRV6SmallRecImageProcessor",
    "Pix2StructImageProcessor",
    "RfDetrImageProcessor",
    "SLANeXtImageProcessor",
    "Swin2SRImageProcessor",
    "UVDocImageProcessor",
    "VideoLlama3VideoProcessor",
    "ZoeDepthImageProcessor",
]

# With their default settings they need a package, or a checkpoint's files.
UNBUILDABLE = ["TimmWrapperImageProcessor"]

# They need further inputs than pictures, or a package, and ours must raise what they raise.
UNCALLABLE = [
    "EfficientLoFTRImageProcessor",
    "Ernie4_5_VLMoeVideoProcessor",
    "ImageGPTImageProcessor",
    "LayoutLMv2ImageProcessor",
    "LayoutLMv3ImageProcessor",
    "LightGlueImageProcessor",
    "NemotronH_Omni_Reasoning_V3VideoProcessor",
    "SuperGlueImageProcessor",
    "VitMatteImageProcessor",
    "VitPoseImageProcessor",
]
