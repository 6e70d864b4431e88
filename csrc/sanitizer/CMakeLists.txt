# A module of its own, which only checked launches load.
file(GLOB sanitizer_sources CONFIGURE_DEPENDS *.cpp)
Python_add_library(_sanitizer MODULE WITH_SOABI ${sanitizer_sources} ../python/support.cpp)
target_include_directories(_sanitizer PRIVATE ..)
target_link_libraries(_sanitizer PRIVATE Threads::Threads)
install(TARGETS _sanitizer DESTINATION jitkit)
