# Lets `make wheel` pack a finished build, where pip alone would compile everything again.
cmake_minimum_required(VERSION 3.20)
project(forerun_prebuilt LANGUAGES NONE)

install(SCRIPT "$ENV{FORERUN_PREBUILT}/cmake_install.cmake" COMPONENT wheel)
