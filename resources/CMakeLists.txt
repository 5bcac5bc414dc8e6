set(shared ${PROJECT_BINARY_DIR}/share/seamline)
file(MAKE_DIRECTORY ${shared}/samples)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/app/python ${shared}/python SYMBOLIC)
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/export ${shared}/export SYMBOLIC)
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/samples ${shared}/sample-sources SYMBOLIC)

if(SEAMLINE_PYTHON)
    file(CREATE_LINK ${Python3_EXECUTABLE} ${shared}/interpreter SYMBOLIC)

    # These open at once. The others would add minutes to a build, and are traced when first opened.
    file(GLOB package CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/app/python/seamline/*.py)
    foreach(name gpt-small resnet-18 llama-3-8b)
        add_custom_command(
            OUTPUT ${shared}/samples/${name}.pt2
            COMMAND ${CMAKE_COMMAND} -E rm -f ${shared}/samples/${name}.pt2
            COMMAND seamline trace sample:${name} -o ${shared}/samples/${name}.pt2 --python ${Python3_EXECUTABLE}
            DEPENDS samples/samples.json ${package}
            COMMENT "Tracing the sample ${name}")
        list(APPEND built ${shared}/samples/${name}.pt2)
    endforeach()
    add_custom_target(samples ALL DEPENDS ${built})
endif()
