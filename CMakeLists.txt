cmake_minimum_required(VERSION 3.28)

project(MRSynthesis)

# The example.org addresses are placeholders: the project has no public repository yet.
set(EXTENSION_HOMEPAGE "https://example.org/MRSynthesis")
set(EXTENSION_CONTRIBUTORS "The MRSynthesis contributors")
set(EXTENSION_DESCRIPTION "Synthetic MR from head CT, and T2 from T1 and back, with registration, comparison and training. Research use only.")
set(EXTENSION_ICONURL "https://example.org/MRSynthesis/Resources/MRSynthesis.png")
set(EXTENSION_SCREENSHOTURLS "https://example.org/MRSynthesis/Resources/Screenshots/compare.png")
set(EXTENSION_DEPENDS "PyTorch")
set(EXTENSION_LICENSE_FILE "${CMAKE_CURRENT_SOURCE_DIR}/LICENSE.txt")
set(EXTENSION_README_FILE "${CMAKE_CURRENT_SOURCE_DIR}/README.md")

find_package(Slicer REQUIRED)
include(${Slicer_USE_FILE})

add_subdirectory(MRSynthesis)
add_subdirectory(MRSynthesisTrainer)

# CPack puts the licence into installers alone, and an extension is an archive.
install(FILES ${EXTENSION_LICENSE_FILE} DESTINATION ${Slicer_INSTALL_SHARE_DIR}/MRSynthesis COMPONENT RuntimeLibraries)

include(${Slicer_EXTENSION_GENERATE_CONFIG})
include(${Slicer_EXTENSION_CPACK})
