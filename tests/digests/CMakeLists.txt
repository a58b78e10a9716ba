# The driver is linked from the module's own objects, so it checks the very code that is shipped.
file(GLOB checks CONFIGURE_DEPENDS *.cpp)
add_executable(digests ${checks} "$<FILTER:$<TARGET_OBJECTS:_core>,EXCLUDE,core/bind[^/]*$>")
target_include_directories(digests PRIVATE ${PROJECT_SOURCE_DIR}/core)
target_link_libraries(digests PRIVATE settings)
