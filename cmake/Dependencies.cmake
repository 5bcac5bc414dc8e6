# Qt asks for this flag. Left to Qt, it would reach our targets on CMake's second run, and rebuild them.
set(THREADS_PREFER_PTHREAD_FLAG ON)
find_package(Threads REQUIRED)
find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(simdjson REQUIRED)

# Defines an imported target from a header and a list of libraries.
function(seamline_import target)
    cmake_parse_arguments(PARSE_ARGV 1 arg "" "HEADER" "LIBRARIES;HINTS")
    add_library(${target} INTERFACE IMPORTED)
    find_path(${target}_INCLUDE ${arg_HEADER} HINTS ${arg_HINTS} PATH_SUFFIXES include REQUIRED)
    target_include_directories(${target} INTERFACE ${${target}_INCLUDE})
    foreach(library IN LISTS arg_LIBRARIES)
        find_library(${library}_LIBRARY ${library} HINTS ${arg_HINTS} PATH_SUFFIXES lib graphviz REQUIRED)
        target_link_libraries(${target} INTERFACE ${${library}_LIBRARY})
    endforeach()
endfunction()

seamline_import(LibZip HEADER zip.h LIBRARIES zip)

# The C library has iconv, but where GNU libiconv is installed, its header takes over the name.
add_library(Iconv INTERFACE IMPORTED)
find_library(iconv_LIBRARY iconv)
if(iconv_LIBRARY)
    target_link_libraries(Iconv INTERFACE ${iconv_LIBRARY})
endif()

# LibTorch's own CMake package insists on nvcc and Protobuf, and we compile with neither.
# TORCH_ROOT may name a LibTorch download or the `torch` folder of a pip installation.
seamline_import(LibTorch HEADER ATen/ATen.h LIBRARIES torch_cpu c10 HINTS ${TORCH_ROOT})
# Measurements are kept by version, which the programs that do not link LibTorch must know too.
file(STRINGS ${LibTorch_INCLUDE}/torch/headeronly/version.h parts REGEX "define TORCH_VERSION_(MAJOR|MINOR|PATCH)")
list(TRANSFORM parts REPLACE "[^0-9]" "")
list(JOIN parts "." LibTorch_VERSION)
# Some of its classes have further members without this, and then differ from those in the library.
target_compile_definitions(LibTorch INTERFACE NDEBUG)
if(SEAMLINE_CUDA)
    seamline_import(CudaRuntime HEADER cuda_runtime_api.h LIBRARIES cudart HINTS ${CUDA_ROOT} /usr/local/cuda)
    seamline_import(Nvtx HEADER nvtx3/nvToolsExt.h HINTS ${CUDA_ROOT} /usr/local/cuda)
    seamline_import(LibTorchCuda HEADER c10/cuda/CUDAStream.h LIBRARIES c10_cuda HINTS ${TORCH_ROOT})
    # Loading torch_cuda registers the kernels, whether or not anything in it is called by name.
    find_library(torch_cuda_LIBRARY torch_cuda HINTS ${TORCH_ROOT} PATH_SUFFIXES lib REQUIRED)
    target_link_libraries(LibTorch INTERFACE LibTorchCuda CudaRuntime Nvtx ${CMAKE_DL_LIBS}
        "-Wl,--push-state,--no-as-needed" ${torch_cuda_LIBRARY} "-Wl,--pop-state")
    target_compile_definitions(LibTorch INTERFACE SEAMLINE_CUDA)
    # Without NCCL, collectives between GPUs are plain copies. A pip installation has it beside `torch`.
    find_path(Nccl_INCLUDE nccl.h HINTS ${NCCL_ROOT} ${TORCH_ROOT}/../nvidia/nccl PATH_SUFFIXES include)
    find_library(nccl_LIBRARY NAMES nccl libnccl.so.2 HINTS ${NCCL_ROOT} ${TORCH_ROOT}/../nvidia/nccl PATH_SUFFIXES lib)
    if(Nccl_INCLUDE AND nccl_LIBRARY)
        target_include_directories(LibTorch INTERFACE ${Nccl_INCLUDE})
        target_link_libraries(LibTorch INTERFACE ${nccl_LIBRARY})
        target_compile_definitions(LibTorch INTERFACE SEAMLINE_NCCL)
    endif()
endif()

if(SEAMLINE_GUI)
    find_package(Qt6 6.8 REQUIRED COMPONENTS Widgets Concurrent Svg Test)
    seamline_import(Graphviz HEADER graphviz/gvc.h LIBRARIES gvplugin_dot_layout gvc cgraph)
endif()

if(SEAMLINE_PYTHON)
    find_package(Python3 REQUIRED COMPONENTS Interpreter)
endif()
