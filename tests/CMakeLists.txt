set(CMAKE_AUTOMOC ON)
# The tests find the worker and the samples as the app does, beside themselves.
add_custom_target(test-programs)

function(seamline_test name)
    cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "USES")
    file(GLOB sources CONFIGURE_DEPENDS ${name}/*.cpp ${name}/*.h)
    add_executable(test-${name} ${sources})
    target_link_libraries(test-${name} PRIVATE Qt6::Test ${arg_USES})
    add_dependencies(test-programs test-${name})
    add_test(NAME ${name} COMMAND test-${name})
    # The debugger that QtTest starts on a timeout can hang.
    set_tests_properties(${name} PROPERTIES ENVIRONMENT "QT_QPA_PLATFORM=offscreen;QTEST_DISABLE_STACK_DUMP=1")
endfunction()

seamline_test(core USES core_study)
seamline_test(ui USES ui)

# `./dev bench estimate` runs it.
add_executable(bench-estimate bench/estimate.cpp)
target_link_libraries(bench-estimate PRIVATE core_study)
add_dependencies(test-programs bench-estimate)

# In two halves, for two cores.
set(tracing "test_sources or test_samples or test_package")
foreach(half "tracing;${tracing}" "pytorch;not (${tracing})")
    list(POP_FRONT half name)
    add_test(NAME ${name} COMMAND ${Python3_EXECUTABLE} -m pytest -q tests/pytorch -k ${half}
        WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
    set_tests_properties(${name} PROPERTIES
        ENVIRONMENT "SEAMLINE=$<TARGET_FILE:seamline>;CUDA_VISIBLE_DEVICES=" COST 100 TIMEOUT 2400)
endforeach()
