# The programs find each other in bin, and the rest under share/seamline beside it, so a prefix can move.
set(programs seamline seamline-worker)
if(SEAMLINE_GUI)
    list(APPEND programs seamline-desktop)
endif()
set_target_properties(${programs} PROPERTIES
    INSTALL_RPATH "$ORIGIN/../lib;$ORIGIN/../lib/graphviz" INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS ${programs} DESTINATION bin)

set(shared share/seamline)
set(no_caches PATTERN __pycache__ EXCLUDE)
install(DIRECTORY ../app/python/seamline DESTINATION ${shared}/python ${no_caches})
install(DIRECTORY ../resources/export DESTINATION ${shared} ${no_caches})
install(DIRECTORY ../resources/samples/ DESTINATION ${shared}/sample-sources ${no_caches})
install(FILES ../docs/plan.schema.json DESTINATION ${shared})
if(SEAMLINE_PYTHON)
    install(DIRECTORY ${PROJECT_BINARY_DIR}/${shared}/samples DESTINATION ${shared})
endif()

install(FILES completions/seamline.bash DESTINATION share/bash-completion/completions RENAME seamline)
install(FILES completions/seamline.zsh DESTINATION share/zsh/site-functions RENAME _seamline)
install(FILES completions/seamline.fish DESTINATION share/fish/vendor_completions.d)
if(SEAMLINE_GUI)
    install(FILES ../resources/seamline.svg DESTINATION share/icons/hicolor/scalable/apps)
    install(FILES seamline.xml DESTINATION share/mime/packages)
endif()

configure_file(ForPrefix.cmake.in ForPrefix.cmake @ONLY)
install(SCRIPT ${CMAKE_CURRENT_BINARY_DIR}/ForPrefix.cmake)
