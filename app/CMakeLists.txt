seamline_library(app/cli USES core_export PRIVATELY CLI11::CLI11)

add_executable(seamline main.cpp)
target_link_libraries(seamline PRIVATE app_cli)

add_executable(seamline-worker worker/main.cpp)
target_link_libraries(seamline-worker PRIVATE core_measure core_torchscript)

# A program of its own, so that the commands start without loading Qt. It also draws for `render`.
if(SEAMLINE_GUI)
    add_executable(seamline-desktop desktop/main.cpp)
    target_link_libraries(seamline-desktop PRIVATE ui app_cli)
endif()
