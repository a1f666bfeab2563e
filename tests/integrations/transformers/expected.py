"""The classes that compute with torch and are not wholly native. All others must be."""

PARTLY_NATIVE = [
    "InklingImageProcessor",
    "Kosmos2_5ImageProcessor",
    "NougatImageProcessor",
    "Owlv2ImageProcessor",
    "PPFormulaNetImageProcessor",
    "Pix2StructImageProcessor",
    "SLANeXtImageProcessor",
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
